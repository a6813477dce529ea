"""The kernel: an interpreter whose instructions are whole passes over amplitudes.

Its memory is an array of cells. A cell holds one complex number for each of four lanes, with the
real parts first. The lanes run the same instructions on different states, so a gate that depends on
the row costs what a shared one does. A matrix is stored row by row in consecutive cells.

An instruction is the number of a method of `Machine` and five integer operands. An operand named
`free` is a bit mask: the pass visits every index that has no other bits.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from ....runtime.codegen import LANES, Code, Complex, Value, compile_function, dot

N_OPERANDS = 5
# Sets of 2 x 2 matrices that are closed under products, and cheaper to apply than the last one.
# Each entry is zero, real, imaginary or complex.
FORMS = {"real": "rrrr", "cross": "riir", "diagonal": "c00c", "general": "cccc"}

LARGEST_ANGLE = 2.0**24
# 2 pi in two parts. The first has so few bits that its product with a number of turns is exact.
_TAU_HEAD = round(math.tau * 2**24) / 2**24
_TAU_TAIL = math.tau - _TAU_HEAD - math.sin(math.tau)
# Adding this leaves no bits for a fraction.
_ROUNDER = 1.5 * 2**52


class _Cells:
    """The cells from some address on."""

    def __init__(self, code: Code, address: Value) -> None:
        self._code, self._address = code, address

    def at(self, index: Value | int) -> _Cells:
        return _Cells(self._code, self._code.offset(self._address, index * (2 * LANES)))

    def __getitem__(self, index: Value | int) -> Complex:
        address = self.at(index)._address
        return Complex(self._code.vector(address, 0), self._code.vector(address, LANES))

    def __setitem__(self, index: Value | int, number: Complex) -> None:
        address = self.at(index)._address
        self._code.store(number.real, address, 0)
        self._code.store(number.imag, address, LANES)


class _Sum:
    """A running sum of products."""

    def __init__(self, code: Code) -> None:
        self._parts = code.variable(code.zero), code.variable(code.zero)

    def get(self) -> Complex:
        return Complex(*(part.get() for part in self._parts))

    def add(self, left: Complex, right: Complex) -> None:
        for part, value in zip(self._parts, dot([left], [right], self.get()), strict=True):
            part.set(value)


def _pairs(form: str) -> Callable[..., None]:
    def apply(self: Machine, first: Value, second: Value, free: Value, matrix: Value) -> None:
        """Multiply each pair of cells (first + i, second + i) by a 2 x 2 matrix."""
        entries = [self.cells.at(matrix)[i] for i in range(4)]
        known = [
            Complex(entry.real if kind in "rc" else None, entry.imag if kind in "ic" else None)
            for entry, kind in zip(entries, FORMS[form], strict=True)
        ]
        upper, lower = self.cells.at(first), self.cells.at(second)
        for i in self.code.subsets(free):
            pair = upper[i], lower[i]
            upper[i], lower[i] = dot(known[:2], pair), dot(known[2:], pair)

    return apply


class Machine:
    """The instructions, for the four lanes that start at `lane`. See `run` for the arrays."""

    def __init__(self, code: Code, lane: Value, n_lanes: Value, **arrays: Value) -> None:
        self.code, self.cells, self._n_lanes = code, _Cells(code, arrays["memory"]), n_lanes
        self._places, self._inputs, self._slopes = (
            code.offset(arrays[name], lane) for name in ("places", "inputs", "slopes")
        )
        self._states, self._cotangents = arrays["states"], arrays["cotangents"]

    def _homes(self, array: Value) -> list[Value]:
        places = (self.code.integer(self._places, lane) for lane in range(LANES))
        return [self.code.offset(array, place * 2) for place in places]

    def _input(self, slot: Value) -> Value:
        return self.code.vector(self._inputs, slot * self._n_lanes)

    def _amplitudes(self, free: Value, spread: Value) -> Any:
        """Loop over the index of each cell together with that of its amplitude."""
        amplitude = self.code.variable(0)
        for i in self.code.subsets(free):
            yield i, amplitude.get()
            amplitude.set((amplitude.get() - spread) & spread)

    def clear(self, n: Value) -> None:
        """Set the first n cells to zero."""
        for i in self.code.count(n):
            self.cells[i] = Complex(self.code.zero, self.code.zero)

    def load(self, free: Value, spread: Value) -> None:
        """Fill cells with the states' amplitudes, whose indices have the bits of `spread`."""
        homes = self._homes(self._states)
        for i, amplitude in self._amplitudes(free, spread):
            self.cells[i] = self.code.gather(homes, amplitude)

    def store(self, free: Value, spread: Value) -> None:
        """Undo `load`."""
        homes = self._homes(self._states)
        for i, amplitude in self._amplitudes(free, spread):
            self.code.scatter(self.cells[i], homes, amplitude)

    def load_adjoint(self, free: Value, spread: Value, first: Value) -> None:
        """Like `load`, for the conjugates of the cotangents, and from cell `first` on."""
        homes, cells = self._homes(self._cotangents), self.cells.at(first)
        for i, amplitude in self._amplitudes(free, spread):
            cells[i] = self.code.gather(homes, amplitude).conj()

    def store_adjoint(self, free: Value, spread: Value, first: Value) -> None:
        """Undo `load_adjoint`."""
        homes, cells = self._homes(self._cotangents), self.cells.at(first)
        for i, amplitude in self._amplitudes(free, spread):
            self.code.scatter(cells[i].conj(), homes, amplitude)

    def read(self, out: Value, slot: Value, n: Value) -> None:
        """Fill n cells with inputs: the real parts, and then the imaginary ones."""
        for i in self.code.count(n):
            self.cells[out + i] = Complex(self._input(slot + i), self._input(slot + n + i))

    def exp(self, out: Value, slot: Value) -> None:
        """Write exp(i t), for an input t up to `LARGEST_ANGLE`, as the square of exp(i t / 2).

        The C library has no vector sine, so this takes off whole turns and sums the Taylor series.
        """
        angle = self._input(slot)
        turns = angle * (1 / math.tau) + _ROUNDER - _ROUNDER
        half = (angle - turns * _TAU_HEAD - turns * _TAU_TAIL) * 0.5
        minus_square, sums = -half * half, [self.code.zero, self.code.zero]
        for power in reversed(range(22)):
            sums[power % 2] = sums[power % 2] * minus_square + 1 / math.factorial(power)
        root = Complex(sums[0], sums[1] * half)
        self.cells[out] = dot([root], [root])

    def gate(self, out: Value, table: Value, phasor: Value) -> None:
        """Write the 2 x 2 matrix table[0] + table[1] cos t + table[2] sin t, given exp(i t)."""
        terms, factors = self.cells.at(table), [Complex(x, None) for x in self.cells[phasor]]
        for i in range(4):
            self.cells.at(out)[i] = dot(factors, [terms[4 + i], terms[8 + i]], terms[i])

    real, cross, diagonal, general = map(_pairs, FORMS)

    def swap(self, first: Value, second: Value, free: Value) -> None:
        """Exchange each pair of cells (first + i, second + i)."""
        upper, lower = self.cells.at(first), self.cells.at(second)
        for i in self.code.subsets(free):
            upper[i], lower[i] = lower[i], upper[i]

    def dense(self, wires: Value, free: Value, matrix: Value, spare: Value) -> None:
        """Apply a matrix to the bits in the mask `wires`, by way of some spare cells."""
        results = self.cells.at(spare)
        for i in self.code.subsets(free):
            cells, entry = self.cells.at(i), self.code.variable(matrix)
            for row in self.code.subsets(wires):
                total = _Sum(self.code)
                for column in self.code.subsets(wires):
                    total.add(self.cells[entry.get()], cells[column])
                    entry.set(entry.get() + 1)
                results[row] = total.get()
            for row in self.code.subsets(wires):
                cells[row] = results[row]

    def scale(self, out: Value, source: Value, free: Value, factor: Value) -> None:
        """Write the cells from `source` on, times one cell."""
        results, cells, number = self.cells.at(out), self.cells.at(source), self.cells[factor]
        for i in self.code.subsets(free):
            results[i] = dot([number], [cells[i]])

    def multiply(self, out: Value, factors: Value, n: Value) -> None:
        """Multiply n cells by n others."""
        cells, others = self.cells.at(out), self.cells.at(factors)
        for i in self.code.count(n):
            cells[i] = dot([others[i]], [cells[i]])

    def weigh(self, out: Value, n: Value) -> None:
        """Write the first n cells times the conjugates of the next n."""
        results, adjoint = self.cells.at(out), self.cells.at(n)
        for i in self.code.count(n):
            results[i] = dot([adjoint[i].conj()], [self.cells[i]])

    def fold(self, first: Value, n: Value) -> None:
        """Add to n cells the n that follow them."""
        lower, upper = self.cells.at(first), self.cells.at(first + n)
        for i in self.code.count(n):
            lower[i] = Complex(*map(Value.__add__, lower[i], upper[i], strict=True))

    def outer(self, first: Value, second: Value, free: Value, gap: Value, out: Value) -> None:
        """Write the sum of |pair><other| over pairs of cells and the others `gap` further on."""
        kets = self.cells.at(first), self.cells.at(second)
        bras, totals = [ket.at(gap) for ket in kets], [_Sum(self.code) for _ in range(4)]
        for i in self.code.subsets(free):
            left, right = [ket[i] for ket in kets], [bra[i].conj() for bra in bras]
            for entry, total in enumerate(totals):
                total.add(right[entry % 2], left[entry // 2])
        for entry, total in enumerate(totals):
            self.cells.at(out)[entry] = total.get()

    def slope(self, slot: Value, first: Value, n: Value, weights: Value, step: Value) -> None:
        """Add to a slope the real part of the sum of cell (first + i) times (weights + step i)."""
        total, place = self.code.variable(self.code.zero), slot * self._n_lanes
        for i in self.code.count(n):
            total.set(
                total.get() + dot([self.cells[first + i]], [self.cells[weights + i * step]])[0]
            )
        self.code.store(self.code.vector(self._slopes, place) + total.get(), self._slopes, place)


OPCODES = {name: i for i, name in enumerate(n for n in vars(Machine) if not n.startswith("_"))}


def run(
    code: Code,
    instructions: Value,
    n_instructions: Value,
    n_lanes: Value,
    n_skipped_blocks: Value,
    n_blocks: Value,
    memory: Value,
    places: Value,
    inputs: Value,
    slopes: Value,
    states: Value,
    cotangents: Value,
) -> None:
    """Run the instructions once for each of some blocks of four lanes.

    `places` holds where each lane's amplitudes start in `states` and `cotangents`. `inputs` and
    `slopes` are real, with axes (slot, lane).
    """
    arrays = {"memory": memory, "places": places, "inputs": inputs, "slopes": slopes}
    arrays |= {"states": states, "cotangents": cotangents}
    methods = [getattr(Machine, name) for name in OPCODES]
    for block in code.count(n_blocks):
        machine = Machine(code, (n_skipped_blocks + block) * LANES, n_lanes, **arrays)
        for i in code.count(n_instructions):
            words = code.offset(instructions, i * (1 + N_OPERANDS))
            for opcode in code.switch(code.integer(words, 0), len(methods)):
                count = methods[opcode].__code__.co_argcount
                methods[opcode](machine, *(code.integer(words, k) for k in range(1, count)))


@cache
def compiled() -> Callable[..., None]:
    """Return `run` as machine code. It is the same for all circuits."""
    return compile_function(run)
