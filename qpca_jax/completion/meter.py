"""Get the entries that one call of a stream needs, paying for each at most once."""

from dataclasses import replace

import numpy as np

from .chain import places
from .content import Content
from .sources import Source

# Entries of test rows that are kept for a later `extend`. The oldest go first.
_KEPT_ENTRIES = 2**23


class Meter:
    """Measures new rows against a stream's rows, and counts what it sends.

    Entries come back over the root of their two diagonal entries, as a stream stores them.
    """

    def __init__(self, content: Content, source: Source, rows: np.ndarray) -> None:
        self.content, self.source, self.rows = content, source, rows
        self.diagonal = np.ones(len(rows))
        self.n_evaluated, self.n_calls = 0, content.n_calls
        self.sent: set[int] = set()
        nothing = np.zeros(0, int), np.zeros(0)
        self.known = [content.crossed.get(row.tobytes(), nothing) for row in rows]

    def _key(self) -> int | None:
        self.n_calls += 1
        seed = self.content.settings.seed
        return seed and int(np.random.default_rng([*seed, self.n_calls]).integers(2**31))  # pyright: ignore

    def own_block(self) -> np.ndarray:
        """Measure the new rows against each other."""
        block = self.source.block(self.rows, None, self._key())
        self.n_evaluated += len(block) * (len(block) - 1) // 2
        self.diagonal = block.diagonal().copy()
        return block / np.sqrt(np.outer(self.diagonal, self.diagonal))

    def own_diagonal(self) -> None:
        """Find the new rows' purities, which an exact simulator of mixed states puts below 1."""
        if self.source.shots is None:
            twice = np.arange(len(self.rows))[:, None].repeat(2, 1)
            self.diagonal = self.source.pairs(self.rows, twice, None)

    def _recall(self, row: int, nodes: np.ndarray) -> np.ndarray:
        values, (present, found) = np.full(len(nodes), np.nan), places(self.known[row][0], nodes)
        values[present] = self.known[row][1][found]
        return values

    def _remember(self, row: int, nodes: np.ndarray, values: np.ndarray) -> None:
        merged, first = np.unique(np.append(self.known[row][0], nodes), return_index=True)
        self.known[row] = merged, np.append(self.known[row][1], values)[first]

    def sides(self, columns: np.ndarray) -> np.ndarray:
        """Measure every new row against the stream's rows at these positions."""
        nodes = self.content.nodes[columns]
        out = np.array([self._recall(row, nodes) for row in range(len(self.rows))])
        groups: dict[bytes, list[int]] = {}
        for row, gaps in enumerate(np.isnan(out)):
            if gaps.any():
                groups.setdefault(gaps.tobytes(), []).append(row)
        for pattern, rows in groups.items():
            gaps = np.flatnonzero(np.frombuffer(pattern, bool))
            block = self.source.block(
                self.rows[rows], self.content.rows[columns[gaps]], self._key()
            )
            out[np.ix_(np.array(rows), gaps)] = block
            self.n_evaluated += block.size
            self.sent.update(columns[gaps].tolist())
            for row, values in zip(rows, block, strict=True):
                self._remember(row, nodes[gaps], values)
        return out / np.sqrt(np.outer(self.diagonal, self.content.diagonal[columns]))

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Measure single entries, each of a new row against the stream's row at a position."""
        nodes = self.content.nodes[columns, None]
        out = np.array([self._recall(*pair)[0] for pair in zip(rows, nodes, strict=True)])
        if (gaps := np.flatnonzero(np.isnan(out))).size:
            stacked = np.concatenate([self.rows[rows[gaps]], self.content.rows[columns[gaps]]])
            out[gaps] = self.source.pairs(
                stacked, np.arange(len(stacked)).reshape(2, -1).T, self._key()
            )
            self.n_evaluated += len(gaps)
            self.sent.update(columns[gaps].tolist())
            for gap in gaps:
                self._remember(rows[gap], nodes[gap], out[gap])
        return out / np.sqrt(self.diagonal[rows] * self.content.diagonal[columns])

    def settled(self, content: Content, *, keep: bool) -> Content:
        """Return `content` with these rows' entries kept for later, or taken as used up."""
        mine = dict(zip((row.tobytes() for row in self.rows), self.known, strict=True))
        crossed = {row: known for row, known in content.crossed.items() if row not in mine}
        if keep:
            crossed |= mine
            sizes = np.cumsum([len(nodes) for nodes, _ in reversed(crossed.values())])
            n_kept = max(len(mine), np.count_nonzero(sizes <= _KEPT_ENTRIES))
            crossed = dict(list(crossed.items())[-n_kept:])
        return replace(content, crossed=crossed, n_calls=self.n_calls)
