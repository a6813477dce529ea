"""A completed kernel kept as a path of cliques, and read in linear time.

Every row ever added is a node, numbered in order of arrival. Each block's shared rows lie in the
clique before it, so the pattern is chordal and max-det steps lead from any block back to the first.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ..maxdet import MaxDetStep


class Block(NamedTuple):
    """The nodes from `start` on, against the sorted `shared` nodes and then against themselves.

    `measured` has the entries before any repair, with NaN where the step holds a completed one.
    """

    start: int
    shared: np.ndarray
    measured: np.ndarray
    step: MaxDetStep

    @property
    def stop(self) -> int:
        return self.start + len(self.measured)

    @property
    def clique(self) -> np.ndarray:
        return np.concatenate([self.shared, np.arange(self.start, self.stop)])


def places(sorted_nodes: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which `nodes` are among `sorted_nodes`, and where those are."""
    found = np.searchsorted(sorted_nodes, nodes)
    if not len(sorted_nodes):
        return found[:0], found[:0]
    present = np.flatnonzero(sorted_nodes.take(found, mode="clip") == nodes)
    return present, found[present]


def _within(blocks: Sequence[Block], nodes: np.ndarray) -> Iterator[slice]:
    """Yield, for each block, the span of the sorted nodes that it holds."""
    edges = np.searchsorted(nodes, [block.start for block in blocks] + [blocks[-1].stop]).tolist()
    return starmap(slice, pairwise(edges))


def _as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Return rising indices as a slice if they have no gaps, since a slice copies nothing."""
    is_run = len(indices) and indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if is_run else indices


def overlay(
    out: np.ndarray, blocks: Sequence[Block], rows: np.ndarray, columns: np.ndarray, raw: bool
) -> None:
    """Write the entries of the cliques into out[rows, columns], for sorted nodes."""
    for view, down, across in ((out, rows, columns), (out.T, columns, rows)):
        for block, span in zip(blocks, _within(blocks, down), strict=True):
            if span.start < span.stop:
                present, found = map(_as_slice, places(across, block.clique))
                source = block.measured if raw else block.step.entries
                values = source[_as_slice(down[span] - block.start)][:, present]
                if np.isnan(values).any():
                    values = np.where(np.isnan(values), view[span, found], values)
                view[span, found] = values


def _backward(
    out: np.ndarray, blocks: Sequence[Block], rows: np.ndarray, columns: np.ndarray
) -> None:
    """Fill the entries whose row is in no earlier block than their column."""
    weights, nodes = np.zeros((0, 0)), np.zeros(0, int)
    spans = zip(blocks, _within(blocks, rows), _within(blocks, columns), strict=True)
    for block, inside, wanted in reversed(list(spans)):
        if inside.start == len(rows):
            continue
        # Each later row, as a combination of this block's rows.
        combined = np.zeros((len(rows) - inside.start, block.measured.shape[1]))
        n_inside, u = inside.stop - inside.start, len(block.shared)
        combined[np.arange(n_inside), u + rows[inside] - block.start] = 1
        combined[n_inside:, np.searchsorted(block.clique, nodes)] = weights
        out[inside.start :, wanted] = combined @ block.step.entries[columns[wanted] - block.start].T
        if wanted.start == 0:
            return
        weights, nodes = combined[:, :u] + combined[:, u:] @ block.step.weights, block.shared


def _forward(
    out: np.ndarray, blocks: Sequence[Block], rows: np.ndarray, columns: np.ndarray
) -> None:
    """Fill the entries whose row is in an earlier block than their column."""
    entries, nodes = np.zeros((0, 0)), np.zeros(0, int)
    for block, inside, wanted in zip(
        blocks, _within(blocks, rows), _within(blocks, columns), strict=True
    ):
        if inside.stop == 0:
            continue
        if wanted.start == len(columns):
            return
        # The entries of the earlier rows with this block's shared rows, and so with its new rows.
        with_shared = entries[:, np.searchsorted(nodes, block.shared)] if inside.start else entries
        with_shared = with_shared.reshape(inside.start, len(block.shared))
        new = with_shared @ block.step.weights.T
        out[: inside.start, wanted] = new[:, columns[wanted] - block.start]
        entries = np.block([[with_shared, new], [block.step.entries[rows[inside] - block.start]]])
        nodes = block.clique


def read(blocks: Sequence[Block], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the completed entries between sorted nodes, in time linear in the blocks."""
    if len(rows) > len(columns):
        return read(blocks, columns, rows).T
    out = np.zeros((len(rows), len(columns)))
    if out.size:
        _backward(out, blocks, rows, columns)
        _forward(out, blocks, rows, columns)
        overlay(out, blocks, rows, columns, raw=False)
    return out


def carry_forward(blocks: Sequence[Block], nodes: np.ndarray) -> tuple[Block, ...]:
    """Put old nodes into every later clique, so that a new block can share them.

    Their completed entries join the pattern, which leaves the completion as it was.
    """
    missing = np.setdiff1d(nodes, blocks[-1].clique)
    if not missing.size:
        return tuple(blocks)
    first = blocks[0].start
    entries = read(blocks, np.arange(first, blocks[-1].stop), missing)

    def widened(block: Block) -> Block:
        added = np.flatnonzero((missing < block.start) & ~np.isin(missing, block.shared))
        at = np.searchsorted(block.shared, missing[added])
        completed = entries[block.start - first : block.stop - first, added]
        repaired = np.insert(block.step.entries, at, completed, axis=1)
        step = MaxDetStep(repaired, np.insert(block.step.weights, at, 0, axis=1), block.step.cutoff)
        measured = np.insert(block.measured, at, np.nan, axis=1)
        return Block(block.start, np.insert(block.shared, at, missing[added]), measured, step)

    return tuple(block if block.start <= missing[0] else widened(block) for block in blocks)
