"""Everything that a stream knows, apart from its kernel. Updates make a new `StreamState`.

A row has three numbers. Its node counts arrivals and never changes. Its position is its place in
the stream, and falls when earlier rows are dropped. Its index is its place in the state fit.
"""

import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ...backends.base.noise import Noise
from ...circuits.fingerprint import Fingerprint
from ...runtime.checks import as_count, as_key, require_choice
from ..accuracy import TOLERANCE
from ..state_fit.fit import Fit
from .blocks import Block, overlay, places, read

Exported = tuple[dict[str, Any], dict[str, np.ndarray]]
_NO_NODES, _NO_VALUES = np.zeros(0, int), np.zeros(0)


class Settings(NamedTuple):
    """The options of a `KernelStream`. `seed` is the data of its key."""

    overlap: Any
    method: str
    tolerance: float
    budget: int | None
    n_probes: int | None
    shots: int | None
    seed: list[int] | None


def as_settings(
    shots: int | None,
    overlap: int | str | None = None,
    method: str | None = None,
    tolerance: float = TOLERANCE,
    budget: int | None = None,
    n_probes: int | None = None,
    key: Any = None,
) -> Settings:
    if isinstance(overlap, str):
        require_choice("overlap, if not a number or None,", overlap, ("auto",))
    elif overlap is not None:
        overlap = as_count("overlap", overlap)
    if method is None:
        method = "maxdet" if overlap is None else "states"
    require_choice("method", method, ("states", "landmarks", "maxdet"))
    if overlap == "auto" and n_probes == 0:
        raise ValueError('overlap="auto" is steered by its probes, so n_probes cannot be 0.')
    if budget is not None and overlap != "auto":
        raise ValueError('budget limits what overlap="auto" spends. Pass that too, or no budget.')
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < np.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}.")
    return Settings(
        overlap,
        method,
        float(tolerance),
        None if budget is None else as_count("budget", budget),
        None if n_probes is None else as_count("n_probes", n_probes, least=0),
        shots,
        None if key is None else jax.random.key_data(as_key(key)).tolist(),
    )


class Validation(NamedTuple):
    """Entries between nodes that no estimate has seen, and what the linear one made of them."""

    rows: np.ndarray = _NO_NODES
    columns: np.ndarray = _NO_NODES
    values: np.ndarray = _NO_VALUES
    linear: np.ndarray = _NO_VALUES

    def where(self, keep: np.ndarray | slice) -> Validation:
        return Validation(*(array[keep] for array in self))


@dataclass(frozen=True, eq=False)
class StreamState:
    """The rows that were not dropped, their `nodes`, and the two estimates.

    Entries are stored over the root of their two diagonal entries. The stream's matrix is the
    state fit, mixed with `linear_share` of the linear estimate. `crossed` maps a test row to the
    nodes that it was measured against, and those entries as they came. `params` is a copy of those
    that the entries belong to, in case their owner changes them in place.
    """

    settings: Settings
    rows: np.ndarray = field(default_factory=_NO_VALUES.copy)
    nodes: np.ndarray = field(default_factory=_NO_NODES.copy)
    diagonal: np.ndarray = field(default_factory=_NO_VALUES.copy)
    blocks: tuple[Block, ...] = ()
    fit: Fit = field(default_factory=Fit)
    validation: Validation = field(default_factory=Validation)
    crossed: dict[bytes, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None
    params: Exported | None = None
    columns: list[str] | None = None
    linear_share: float = 1.0
    auto_overlap: int = 8
    n_calls: int = 0

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def noise(self) -> Noise:
        return Noise(self.settings.shots)

    @property
    def uses_states(self) -> bool:
        return self.linear_share < 1

    @property
    def next_node(self) -> int:
        return self.blocks[-1].stop if self.blocks else 0

    def rng(self, purpose: int) -> np.random.Generator:
        """Return the same random numbers for the same stream, so that a retry repeats its jobs."""
        return np.random.default_rng([self.next_node, purpose])

    @cached_property
    def fitted_nodes(self) -> np.ndarray:
        """The nodes of the state fit. Dropped rows stay in it while their entries pin others."""
        first = self.blocks[0]
        return np.concatenate([first.shared, np.arange(first.start, self.next_node)])

    def indices(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.fitted_nodes, nodes)

    def states(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.fit.model.states[self.indices(self.nodes[rows])]

    def measured(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries between sorted positions as they were measured, or NaN."""
        out = np.full((len(rows), len(columns)), np.nan)
        if out.size:
            overlay(out, self.blocks, self.nodes[rows], self.nodes[columns], raw=True)
        return out

    def is_measured(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return ~np.isnan(self.measured(rows, columns))

    def linear(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the linear estimate between sorted positions."""
        if self.settings.overlap is None:
            return self.measured(rows, columns)
        return read(self.blocks, self.nodes[rows], self.nodes[columns])

    def fitted(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the state fit between sorted positions."""
        out = self.fit.model.block(self.states(rows), self.states(columns))
        out[places(columns, rows)] = 1
        return out

    def estimate(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the stream's entries between sorted positions."""
        out = self.fitted(rows, columns) if self.uses_states else self.linear(rows, columns)
        if 0 < self.linear_share < 1:
            out += self.linear_share * (self.linear(rows, columns) - out)
        return out

    def matrix(self, rows: np.ndarray, columns: np.ndarray, raw: bool) -> np.ndarray:
        """Return `estimate` on the scale of the kernel, and if `raw` with the measured entries."""
        out = self.estimate(rows, columns)
        if raw:
            measured = self.measured(rows, columns)
            np.copyto(out, measured, where=~np.isnan(measured))
        out *= np.sqrt(self.diagonal[rows, None])
        out *= np.sqrt(self.diagonal[columns])
        return out

    def entries(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return what was measured for a range of indices, as a `Problem` asks for it."""
        nodes = self.fitted_nodes[start:stop]
        cliques = [b.clique for b in self.blocks if b.start <= nodes[-1] and nodes[0] < b.stop]
        columns = np.unique(np.concatenate([nodes, *cliques]))
        columns = columns[columns <= nodes[-1]]
        out = np.full((len(nodes), len(columns)), np.nan)
        overlay(out, self.blocks, nodes, columns, raw=True)
        return self.indices(columns), out

    def keeping(self, keep: np.ndarray) -> StreamState:
        """Forget the other rows. A block stays for as long as kept rows are linked through it."""
        if not keep.any():
            return StreamState(self.settings, n_calls=self.n_calls)
        nodes = self.nodes[keep]
        blocks = tuple(block for block in self.blocks if block.stop > nodes[0])
        kept = replace(
            self, rows=self.rows[keep], nodes=nodes, diagonal=self.diagonal[keep], blocks=blocks
        )
        model, stays = self.fit.model, np.isin(self.fitted_nodes, kept.fitted_nodes)
        model = model._replace(states=model.states[stays[: len(model.states)]])
        fit = self.fit._replace(model=model, n_selected=int(stays[: self.fit.n_selected].sum()))
        rows, columns = np.isin(self.validation[:2], kept.fitted_nodes)
        return replace(kept, fit=fit, validation=self.validation.where(rows & columns))
