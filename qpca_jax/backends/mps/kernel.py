"""Overlaps of matrix-product states with small bonds, as compiled code.

An overlap is a chain of tiny matrix products, on which BLAS and NumPy spend their time in calls and
copies. Here the lanes of a vector hold several kets, and each entry of one bra is multiplied into
all of them. The code knows one operation, a matrix product, and the chain is a list of those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Inexact, Int

from ...runtime.codegen import Code, Value, compile_function, widest_lanes
from ...runtime.memory import aligned_empty
from .chain import Tensors

LANES = widest_lanes()
# What a product's left factor is, and whether it adds to its result.
_CELLS, _BRA, _ADDED = range(3)


@dataclass(frozen=True, eq=False)
class Packed:
    """Each row's tensors in one vector, with every bond padded to an even size."""

    bonds: tuple[int, ...]
    entries: Inexact[np.ndarray, "n size"]

    @classmethod
    def of(cls, *blocks: Tensors) -> Packed:
        """Pack the rows of some blocks, at the largest of their bonds."""
        bonds = np.max([[1, *(tensor.shape[3] for tensor in block)] for block in blocks], axis=0)
        bonds = tuple((bonds + bonds % 2).tolist())
        is_complex = any(np.iscomplexobj(tensor) for block in blocks for tensor in block)
        stops = np.cumsum([len(block[0]) for block in blocks])
        packed = cls(
            bonds, np.zeros((stops[-1], _starts(bonds)[-1]), complex if is_complex else float)
        )
        for stop, block in zip(stops, blocks, strict=True):
            for target, tensor in zip(packed.tensors, block, strict=True):
                n, a, _, b = tensor.shape
                target[stop - n : stop, :a, :, :b] = tensor
        return packed

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, rows: Any) -> Packed:
        return Packed(self.bonds, self.entries[rows])

    @cached_property
    def tensors(self) -> Tensors:
        pieces = np.split(self.entries, _starts(self.bonds)[1:-1], axis=1)
        return [p.reshape(len(p), a, 2, -1) for p, a in zip(pieces, self.bonds, strict=False)]


def _starts(bonds: Sequence[int]) -> np.ndarray:
    """Return where each site's tensor starts in a packed row, and then the row's size."""
    return np.cumsum([0, *(2 * np.multiply(bonds[:-1], bonds[1:]))])


def _write(
    n_parts: int,
    code: Code,
    instructions: Value,
    n_instructions: Value,
    memory: Value,
    bras: Value,
    places: Value,
    n_bras: Value,
    seeds: Value,
    n_result: Value,
) -> None:
    """For each bra, load its seed into the first cell, run the products, and store one cell there.

    A cell is one number for each lane, as `n_parts` vectors. Places and strides count doubles.
    """
    lanes, parts = code.lanes, range(n_parts)

    def copy(target: Value, source: Value) -> None:
        for part in parts:
            code.store(code.vector(source, part * lanes), target, part * lanes)

    def multiply(kind: int, height: int, bra: Value, operands: list[Value]) -> None:
        out, left, right, m, n, k, down, left_step, right_step, across = operands

        def cell(array: Value, place: Value) -> list[Value]:
            return [code.vector(code.offset(array, place), part * lanes) for part in parts]

        def entry(place: Value) -> list[Value]:
            if kind != _BRA:
                return cell(memory, place)
            found = [code.splat(code.offset(bra, place), part) for part in parts]
            return [found[0], *(-imaginary for imaginary in found[1:])]

        for i in code.count(m):
            for j in code.count(n):
                tile = list(product(range(height), range(2)))
                homes = [
                    out + ((i * height + r) * n * 2 + j * 2 + c) * (n_parts * lanes)
                    for r, c in tile
                ]
                starts = [
                    cell(memory, h) if kind == _ADDED else [code.zero] * n_parts for h in homes
                ]
                sums = [list(map(code.variable, start)) for start in starts]
                for t in code.count(k):
                    rows = [
                        entry(left + (i * height + r) * down + t * left_step) for r in range(height)
                    ]
                    columns = [
                        cell(memory, right + (j * 2 + c) * across + t * right_step)
                        for c in range(2)
                    ]
                    for p, q in product(parts, parts):
                        for (r, c), total in zip(tile, sums, strict=True):
                            factor = -rows[r][p] if p and q else rows[r][p]
                            total[p ^ q].set(total[p ^ q].get() + factor * columns[c][q])
                for home, total in zip(homes, sums, strict=True):
                    for part in parts:
                        code.store(total[part].get(), code.offset(memory, home), part * lanes)

    for row in code.count(n_bras):
        bra, seed = (
            code.offset(bras, code.integer(places, row)),
            code.offset(seeds, row * (n_parts * lanes)),
        )
        copy(memory, seed)
        for i in code.count(n_instructions):
            words = code.offset(instructions, i * 11)
            for case in code.switch(code.integer(words, 0), 6):
                multiply(
                    case % 3,
                    2 + 2 * (case // 3),
                    bra,
                    [code.integer(words, word) for word in range(1, 11)],
                )
        copy(seed, code.offset(memory, n_result))


@cache
def _compiled(n_parts: int) -> Callable[..., None]:
    write: Any = partial(_write, n_parts)
    write.__name__ = "products"
    return compile_function(write, LANES)


class _Program(NamedTuple):
    """Products, the cells that they need, and the cell that ends up with the overlap."""

    instructions: Int[np.ndarray, "p 11"]
    n_cells: int
    result: int


# Memory starts with two 2 x 2 matrices that have one entry each: the seed, and a one. The kets
# follow, and then their cotangents if those are wanted.
_ONE, _KETS = 4, 8


@lru_cache(maxsize=256)
def _program(
    bra: tuple[int, ...], ket: tuple[int, ...], n_parts: int, is_reversed: bool
) -> _Program:
    """List the products. E is the overlap of the sites so far, and F that of the rest."""
    a, b, c, d = (np.array(bonds) for bonds in (bra[:-1], ket[:-1], bra[1:], ket[1:]))
    A, B, size = _starts(bra)[:-1], _KETS + _starts(ket)[:-1], _starts(ket)[-1]
    T = _KETS + size * (1 + is_reversed)
    F = T + 2 * (a * d).max()
    # The reverse sweep needs every E, and otherwise each one overwrites the last.
    ends = F + (c * d).max() + (c * d).cumsum() if is_reversed else F + c * d
    E = np.array([_ONE, *(ends - c * d)])

    def interleaved(*products: tuple[Any, ...]) -> np.ndarray:
        return np.array([np.broadcast_arrays(*p) for p in products]).transpose(2, 0, 1)

    # kind, out, left, right, rows, columns, inner size, and the factors' strides: see `multiply`.
    steps = interleaved(
        (_CELLS, T, E[:-1], B, a, 2 * d, b, b, 1, 2 * d, 1),
        (_BRA, E[1:], A, T, c, d, 2 * a, 1, c, d, 1),
    ).reshape(-1, 11)
    if is_reversed:
        backward = interleaved(
            (_BRA, T, A, np.array([*[F] * (len(a) - 1), 0]), 2 * a, d, c, c, 1, d, 1),
            (_ADDED, B + size, E[:-1], T, b, 2 * d, a, 1, b, 2 * d, 1),
            (_CELLS, F, T, B, a, b, 2 * d, 2 * d, 1, 1, 2 * d),
        )
        steps = np.vstack([steps, *backward[::-1]])
    steps = np.ascontiguousarray(steps, np.int64)
    steps[:, [1, 3, 9, 10]] *= n_parts * LANES
    steps[:, [2, 7, 8]] *= n_parts * np.where(steps[:, :1] == _BRA, 1, LANES)
    # A tile of results has two columns, and two rows, or four if there are 32 registers.
    is_tall = (steps[:, 4] % 4 == 0) & (LANES // n_parts >= 4)
    steps[:, 0] += 3 * is_tall
    steps[:, 4] //= 2 + 2 * is_tall
    steps[:, 5] //= 2
    return _Program(steps, ends.max(), E[-1])


class Lanes:
    """Up to `LANES` kets, laid out to meet the rows of some blocks of bras."""

    def __init__(
        self, kets: Packed, blocks: Sequence[Packed], *, is_reversed: bool = False
    ) -> None:
        self._kets, self._is_reversed = kets, is_reversed
        self._dtype = np.result_type(kets.entries, *(block.entries for block in blocks))
        self._n_parts = self._dtype.itemsize // 8
        n_cells = max(self._program(block).n_cells for block in blocks)
        self._memory = aligned_empty((n_cells, self._n_parts, LANES), float)
        self._memory[...] = 0
        self._memory[_ONE, 0] = 1
        self._put(self._memory[_KETS : _KETS + kets.entries.shape[1]], kets.entries)

    def _program(self, bras: Packed) -> _Program:
        return _program(bras.bonds, self._kets.bonds, self._n_parts, self._is_reversed)

    def _put(self, cells: np.ndarray, numbers: np.ndarray) -> None:
        for part, values in zip(
            range(self._n_parts), (np.real(numbers), np.imag(numbers)), strict=False
        ):
            cells[:, part, : len(numbers)] = values.T

    def _get(self, cells: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(cells[..., : len(self._kets)].transpose(2, 0, 1)).view(
            self._dtype
        )[..., 0]

    def overlaps(
        self, bras: Packed, rows: Int[np.ndarray, " m"], weights: Any = None
    ) -> Inexact[np.ndarray, "ket m"]:
        """Return <bra|ket>. If reversed, add `weights` times their slopes to `cotangents`."""
        program, seeds = self._program(bras), np.zeros((len(rows), self._n_parts, LANES))
        if weights is not None:
            self._put(seeds, weights)
        entries = np.ascontiguousarray(bras.entries, self._dtype)
        places = np.asarray(rows, np.int64) * entries.shape[1] * self._n_parts
        _compiled(self._n_parts)(
            program.instructions.ctypes.data,
            len(program.instructions),
            self._memory.ctypes.data,
            entries.ctypes.data,
            places.ctypes.data,
            len(rows),
            seeds.ctypes.data,
            int(program.result) * self._n_parts * LANES,
        )
        return self._get(seeds)

    @property
    def cotangents(self) -> Inexact[np.ndarray, "ket size"]:
        size = self._kets.entries.shape[1]
        return self._get(self._memory[_KETS + size : _KETS + 2 * size])
