"""Simulate rows in blocks, on all cores and within a limit on memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pennylane as qp

from ...circuits.gates import ROW_ANGLES, GateParameters, take_rows
from ...runtime.arrays import inexact, spans
from ...runtime.memory import total_memory
from ...runtime.threads import for_each, n_threads, one_blas_thread
from ..base.tracking import count_simulations
from .chain import Chain, TooLarge, Variation
from .kernel import LANES, Packed
from .layout import Layout
from .truncation import LARGEST_BOND, Truncation

# Blocks of more bytes than this run no faster, and those of fewer rows are not worth a thread.
_BLOCK_BYTES, _FEWEST_ROWS = 2**25, 32
# Bonds up to these cost less to carry than to decompose, without and with derivatives.
_FREE_BOND, _FREE_VARIED_BOND = 4, 16
# Truncating a row costs about as much as this many of its overlaps.
_OVERLAPS_A_TRUNCATION = 60
# The weight of a derivative beside its state. Its square is just above the rounding error.
_SMALLEST_STEP, _LARGEST_STEP = 1e-7, 0.03


def _bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


@dataclass(frozen=True, eq=False)
class Simulation:
    """A circuit's rows, and how to run them. `angles` collects the error of each row that runs.

    `kept` holds the states if they are known. With `tangents`, a state is moved along them.
    `n_partners` is about how many overlaps are computed for each row.
    """

    layout: Layout
    parameters: GateParameters
    truncation: Truncation
    max_memory: float | None = None
    n_partners: float = np.inf
    tracker: qp.Tracker | None = None
    kept: Packed | None = None
    kept_angles: np.ndarray | float = 0.0
    variation: Variation = field(default_factory=Variation)
    tangents: GateParameters | None = None
    angles: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "angles", np.zeros(len(self)) + self.kept_angles)

    def __len__(self) -> int:
        return len(self.parameters[ROW_ANGLES])

    @property
    def budget(self) -> float:
        return min(self.max_memory or total_memory() / 2, total_memory())

    def on_host(self, values: GateParameters | None = None) -> Simulation:
        """Return the simulation with other values for some groups, and all in NumPy's doubles."""
        parameters = self.parameters | (values or {})
        return replace(self, parameters={g: inexact(np.asarray(v)) for g, v in parameters.items()})

    def varied(self, groups: Any, tangents: GateParameters | None = None) -> Simulation:
        """Return the same rows with their derivatives, which a cap gives four times the bond."""
        cap, error = self.truncation.max_bond, self.truncation.tolerance / 10
        if self.truncation.is_capped:
            list(self.each_block(lambda *_: None))
            error = max(error, self.angles.max())
        variation = Variation(groups, float(np.clip(error, _SMALLEST_STEP, _LARGEST_STEP)))
        truncation = Truncation(self.truncation.tolerance, cap and 4 * cap)
        return replace(
            self, truncation=truncation, variation=variation, tangents=tangents, kept=None
        )

    def _chain(self, rows: slice, room: float, free_bond: float) -> Chain:
        parameters, n = take_rows(self.parameters, rows), rows.stop - rows.start
        chain = Chain(self.layout, parameters, n, self.truncation, room, self.variation, free_bond)
        self.angles[rows] = chain.angles
        return chain

    def _pilot(self, row: int) -> tuple[float, float]:
        """Return about the bytes of a row, and the largest bond that is not worth truncating.

        Unless all bonds are small, one row is run alone to find out.
        """
        exact, is_varied = self.layout.exact_bonds, bool(self.variation.groups)
        free_bond = _FREE_VARIED_BOND if is_varied else _FREE_BOND
        n_variants = 1 + is_varied * len(self.layout.gates) / len(exact)
        exact_bytes = 32 * float(exact[:-1] @ exact[1:]) * n_variants
        if exact.max() <= free_bond or len(self) == 1:
            return exact_bytes, free_bond
        try:
            with one_blas_thread():
                chain = self._chain(slice(row, row + 1), self.budget / 4, free_bond)
        except TooLarge as fault:
            raise self._refusal(fault) from None
        # An overlap costs the cube of each bond.
        cost = np.power(chain.bonds, 3.0).sum() * (1.2 + _OVERLAPS_A_TRUNCATION / self.n_partners)
        largest = self.truncation.max_bond or LARGEST_BOND
        fits = exact.max() <= largest and exact_bytes <= self.budget / 64
        if fits and (exact**3).sum() <= cost:
            return exact_bytes, exact.max()
        return chain.peak_bytes, free_bond

    def _refusal(self, fault: TooLarge) -> Exception:
        n = self.layout.n_sites
        halves = np.exp2(np.minimum(np.arange(n + 1), np.arange(n, -1, -1)).clip(max=200))
        bonds = np.minimum(np.minimum(self.layout.exact_bonds, halves), fault.bond)
        size = max(fault.size, 32 * float(bonds[:-1] @ bonds[1:]))
        purpose = " for its derivatives" if self.variation.groups else ""
        need = (
            f"The circuit needs a bond of at least {fault.bond}{purpose}, after "
            f"{fault.progress:.0%} of its entangling gates. At that bond a row takes about "
            f"{_bytes(size)} of memory, and all of them {_bytes(len(self) * size)}."
        )
        fix = (
            "Use fewer layers, smaller angles or gates between nearer wires, or accept an error "
            'with qp.device("qpca.mps", max_bond=...).'
        )
        if fault.size <= self.budget / 4:
            return MemoryError(
                f"{need} A bond this large is used only if max_bond allows it. {fix}"
            )
        if self.max_memory == self.budget:
            return ValueError(
                f"max_memory is {self.budget:,.0f} bytes, and must hold 4 rows. {need}"
            )
        return MemoryError(f"{need} This machine has {_bytes(total_memory())}. {fix}")

    def each_block[Result](
        self, finish: Callable[[slice, Chain], Result], start: int = 0
    ) -> Iterator[Result]:
        """Yield what `finish` makes of each block of rows from `start` on, in order.

        The blocks that are being worked on take at most a quarter of the budget.
        """
        if start == len(self):
            return
        row_bytes, free_bond = self._pilot(start)
        while start < len(self):
            tasks, room = self._wave(start, row_bytes)
            found: dict[int, Any] = {}

            def run(
                rows: slice, room: float = room, free: float = free_bond, found: Any = found
            ) -> None:
                try:
                    found[rows.start] = finish(rows, self._chain(rows, room, free))
                except TooLarge as fault:
                    raise replace(fault, row=rows.start + fault.row) from None

            try:
                with one_blas_thread():
                    for_each(run, tasks)
            except TooLarge as fault:
                if tasks[-1].stop == start + 1:
                    raise self._refusal(fault) from None
                # These rows are larger than the pilot was.
                size, free_bond = self._pilot(fault.row)
                row_bytes = max(2 * row_bytes, size)
                continue
            count_simulations(self.tracker, tasks[-1].stop - start)
            start = tasks[-1].stop
            yield from (found.pop(rows.start) for rows in tasks)

    def _wave(self, start: int, row_bytes: float) -> tuple[list[slice], float]:
        """Return the next block for each thread, and the bytes that each may grow to."""
        rest = len(self) - start
        n_tasks = int(np.clip(self.budget / 8 // row_bytes, 1, min(n_threads(), rest)))
        room = self.budget / 4 / n_tasks
        even_share = max(_FEWEST_ROWS, -(-rest // n_tasks) + LANES - 1)
        size = min(min(room / 2, _BLOCK_BYTES) // row_bytes, even_share)
        size = int(size // LANES * LANES or max(1, size))
        tasks = [slice(start + s.start, start + s.stop) for s in spans(rest, size)[:n_tasks]]
        return tasks, min(room, 8 * size * row_bytes) if min(size, rest) > 1 else room

    def tensors(self, rows: slice, chain: Chain) -> list[np.ndarray]:
        """Return the states of a block."""
        return (
            chain.tensors if self.tangents is None else chain.moved(take_rows(self.tangents, rows))
        )

    def blocks(self, start: int = 0) -> Iterator[tuple[int, Packed]]:
        """Yield the first row and the states of each block from `start` on."""
        if self.kept is None:
            yield from self.each_block(lambda r, c: (r.start, Packed.of(self.tensors(r, c))), start)
        elif start < len(self):
            yield start, self.kept[start:]

    def cotangents(self, of_tensors: Callable[[slice, Chain], list[np.ndarray]]) -> GateParameters:
        """Return the cotangents of the varied groups, given a way to get those of the tensors."""
        parts = list(self.each_block(lambda rows, chain: chain.pull_back(of_tensors(rows, chain))))
        found = {g: np.concatenate([part[g] for part in parts]) for g in self.variation.groups}
        return {g: rows if g.per_row else rows.sum(0, keepdims=True) for g, rows in found.items()}
