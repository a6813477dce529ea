"""Apply a circuit to the matrix-product states of some rows, which advance together.

A site's tensor has axes (row, left bond, variant, qubit, right bond). Variant 0 is the state. For
derivatives, each further variant is `step` times the tensor's derivative in one entry of a gate's
value. Truncation treats variants as more values of the qubit, and so keeps every direction that a
derivative needs, even where the state itself has no weight. No decomposition is differentiated.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Inexact

from ...circuits.gates import GateParameters, ParameterGroup, ParameterIndex
from .layout import Layout
from .splitting import Core, Operator
from .truncation import Truncation

Tensors = list[Inexact[np.ndarray, "n left 2 right"]]

# Schmidt coefficients below this are rounding errors.
_ROUNDING = 1e-14


@dataclass
class TooLarge(Exception):
    """The tensors would take more bytes than they are allowed, or a bond is past the limit.

    `progress` is the share of the entangling gates applied, and `row` the most entangled row.
    """

    bond: int
    size: int
    progress: float
    row: int


class Variation(NamedTuple):
    """The groups of values to differentiate in, and the weight that their variants get.

    With a `step` near the error of the state, terms in two variants fall below what is kept.
    """

    groups: Collection[ParameterGroup] = ()
    step: float = 1.0


def _svd(matrices: np.ndarray) -> tuple[np.ndarray, ...]:
    try:
        return tuple(np.linalg.svd(matrices, full_matrices=False))
    except np.linalg.LinAlgError:  # Divide and conquer can fail where the slower method does not.
        found = (scipy.linalg.svd(m, full_matrices=False, lapack_driver="gesvd") for m in matrices)
        return tuple(map(np.stack, zip(*found, strict=True)))


def _applied(core: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """Apply cores with axes (row, left, variant, out, in, right). One side has a single variant."""
    (n, a, k, _, b), (m, left, j, _, _, right) = tensor.shape, core.shape
    matrices = core.swapaxes(4, 5).reshape(m, -1, 2)
    found = matrices @ tensor.transpose(0, 3, 1, 2, 4).reshape(n, 2, -1)
    found = found.reshape(-1, left, j, 2, right, a, k, b).transpose(0, 5, 1, 6, 2, 3, 7, 4)
    return found.reshape(-1, a * left, k * j, 2, b * right)


class Chain:
    """The final states of n rows. `angles` bounds how far truncation has turned each one.

    `room` is the bytes that the tensors may take. Bonds up to `free_bond` are left as they are.
    """

    def __init__(
        self,
        layout: Layout,
        parameters: GateParameters,
        n_rows: int,
        truncation: Truncation,
        room: float,
        variation: Variation,
        free_bond: float,
    ) -> None:
        self._parameters, self._truncation, self._room = parameters, truncation, room
        self._variation, self.angles = variation, np.zeros(n_rows)
        zero = np.broadcast_to(np.eye(1, 2)[..., None], (n_rows, 1, 1, 2, 1))
        self._sites: list[np.ndarray] = [zero] * layout.n_sites
        self._variants: list[list[ParameterIndex]] = [[] for _ in self._sites]
        self._n_entries, self._progress, self._hardest = zero.size * layout.n_sites, 0.0, 0
        self.peak_bytes = self.nbytes
        # Sites before the first are isometries from the left, and past the last from the right.
        self._first, self._last = layout.n_sites, 0
        self._limit = truncation.limit(layout.n_sites) * (1 + bool(variation.groups))
        self._run(layout.gates, min(free_bond, truncation.max_bond or math.inf))

    def _run(self, gates: list[Operator], free: float) -> None:
        """Apply the gates. A fidelity has two states, and each spends half its share at the end."""
        truncation, is_varied = self._truncation, bool(self._variation.groups)
        n_entangling, done = max(1, sum(len(gate) > 1 for gate in gates)), 0
        share = truncation.tolerance / 4 / n_entangling
        for gate in gates:
            first, last = gate[0].site, gate[-1].site
            done += last > first
            self._progress = done / n_entangling
            self._apply(gate)
            if any(site.shape[-1] > free for site in self._sites[first:last]):
                self._truncate(first, last, self._variation.step**2 if is_varied else share)
        if not is_varied and (self.angles.any() or self.bond > free):
            left = truncation.tolerance / 2 - self.angles.max()
            self._truncate(0, len(self._sites) - 1, max(left, 0))

    @property
    def bonds(self) -> list[int]:
        return [1, *(site.shape[-1] for site in self._sites)]

    @property
    def bond(self) -> int:
        return max(self.bonds)

    @property
    def nbytes(self) -> int:
        return 16 * self._n_entries

    @property
    def tensors(self) -> Tensors:
        return [site[:, :, 0] for site in self._sites]

    def _set(self, site: int, tensor: np.ndarray) -> None:
        self._n_entries += tensor.size - self._sites[site].size
        self._sites[site] = tensor

    def _reserve(self, site: int, left: int, right: int, n_variants: int) -> None:
        """Check that there is room for a site's bonds to be multiplied, and for more variants."""
        n, a, k, _, b = self._sites[site].shape
        size = self.nbytes + 32 * n * a * b * (left * right * (k + n_variants) - k)
        self.peak_bytes = max(self.peak_bytes, size)
        if size > self._room:
            raise TooLarge(max(self.bond, a * left, b * right), size, self._progress, self._hardest)

    def _evaluated(self, core: Core) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a core for each row, and its derivatives if they are wanted."""
        if core.gate is None or core.gate.parameter is None:
            return core.terms[:1, :, None], None
        kind, (group, position) = core.gate.type, core.gate.parameter
        values = np.asarray(self._parameters[group][:, position])
        is_varied = group in self._variation.groups
        _, left, _, _, right = core.terms.shape
        self._reserve(core.site, left, right, is_varied * values[0].size)
        if kind is None:
            slopes = (
                core.holding(np.eye(values[0].size)).swapaxes(0, 1)[None] if is_varied else None
            )
            return core.holding(values)[:, :, None], slopes
        phases, shape = kind.frequency * values[:, None], (-1, left, 1, 2, 2, right)
        cosine, sine, (constant, even, odd) = (
            np.cos(phases),
            np.sin(phases),
            core.terms.reshape(3, -1),
        )
        slopes = kind.frequency * (cosine * odd - sine * even).reshape(shape) if is_varied else None
        return (constant + cosine * even + sine * odd).reshape(shape), slopes

    def _apply(self, cores: Operator) -> None:
        for core in cores:
            site, (values, slopes) = core.site, self._evaluated(core)
            self._reserve(site, values.shape[1], values.shape[-1], 0)
            tensor = _applied(values, self._sites[site])
            if slopes is not None and core.gate and core.gate.parameter:
                variants = _applied(self._variation.step * slopes, self._sites[site][:, :, :1])
                tensor = np.concatenate([tensor, variants], axis=2)
                self._variants[site].append(core.gate.parameter)
            self._set(site, tensor)
        for before, after in pairwise(cores):
            bond = before.terms.shape[-1]
            for site in range(before.site + 1, after.site):
                self._reserve(site, bond, bond, 0)
                n, a, k, _, b = self._sites[site].shape
                passed = np.zeros((n, a, bond, k, 2, b, bond), self._sites[site].dtype)
                passed[:, :, range(bond), :, :, :, range(bond)] = self._sites[site]
                self._set(site, passed.reshape(n, a * bond, k, 2, b * bond))
        if len(cores) > 1:
            self._first = min(self._first, cores[0].site)
            self._last = max(self._last, cores[-1].site)

    def _push_left(self, site: int, factor: np.ndarray, isometry: np.ndarray) -> None:
        """Replace a site by an isometry from the right, and put the other factor on its left."""
        before, (n, _, k, _, b) = self._sites[site - 1], self._sites[site].shape
        self._set(site, isometry.reshape(n, -1, k, 2, b))
        moved = before.reshape(n, -1, before.shape[-1]) @ factor
        self._set(site - 1, moved.reshape(*before.shape[:-1], -1))

    def _center(self, center: int) -> None:
        """Make every other site an isometry, so that this one has the Schmidt coefficients."""
        n = len(self.angles)
        for site in range(self._first, center):
            tensor, after = self._sites[site : site + 2]
            isometry, factor = np.linalg.qr(tensor.reshape(n, -1, tensor.shape[-1]))
            self._set(site, isometry.reshape(*tensor.shape[:-1], -1))
            moved = factor @ after.reshape(n, after.shape[1], -1)
            self._set(site + 1, moved.reshape(n, -1, *after.shape[2:]))
        for site in range(self._last, center, -1):
            tensor = self._sites[site]
            isometry, factor = np.linalg.qr(tensor.reshape(n, tensor.shape[1], -1).mT)
            self._push_left(site, factor.mT, isometry.mT)

    def _truncate(self, first: int, last: int, angle: float) -> None:
        """Shrink the bonds between two sites, and turn no state by more than `angle` unless capped.

        The projections of one sweep are nested, so the weights that they drop add up.
        """
        self._center(last)
        n, lost = len(self.angles), np.zeros(len(self.angles))
        for site in range(last, first, -1):
            left, values, right = _svd(self._sites[site].reshape(n, self._sites[site].shape[1], -1))
            allowance = max(math.sin(angle) ** 2 / (last - first), _ROUNDING**2)
            bond = self._truncation.bond(values, allowance)
            self._hardest = int(values[:, bond - 1].argmax())
            if bond > self._limit:
                raise TooLarge(bond, self.nbytes, self._progress, self._hardest)
            lost += (1 - lost) * (values[:, bond:] ** 2).sum(1)
            kept = values[:, None, :bond] / np.linalg.norm(values[:, :bond], axis=1)[:, None, None]
            self._push_left(site, left[:, :, :bond] * kept, right[:, :bond].copy())
        self.angles += np.arcsin(np.sqrt(lost.clip(0, 1)))
        self._first = self._last = first

    def _slopes(self) -> Iterator[tuple[int, ParameterIndex, np.ndarray]]:
        """Yield each varied value's site, and the derivatives of that tensor in its entries."""
        for site, indices in enumerate(self._variants):
            stop = 1
            for index in indices:
                start, stop = stop, stop + self._parameters[index.group][0, 0].size
                yield site, index, self._sites[site][:, :, start:stop] / self._variation.step

    def pull_back(self, cotangents: Tensors) -> GateParameters:
        """Turn the cotangents of the tensors into those of the varied values, for each row."""
        n, groups = len(self.angles), self._variation.groups
        found: dict[ParameterGroup, Any] = {
            g: np.zeros((n, *self._parameters[g].shape[1:]), complex) for g in groups
        }
        for site, (group, position), slopes in self._slopes():
            sums = np.einsum("naksb,nasb->nk", slopes, cotangents[site])
            found[group][:, position] = sums.reshape(found[group][:, position].shape)
        return found

    def moved(self, tangents: GateParameters) -> Tensors:
        """Return each state plus its derivative along the tangents, at twice the bond."""
        changes = [np.zeros_like(tensor) for tensor in self.tensors]
        for site, (group, position), slopes in self._slopes():
            weights = tangents[group][:, position].reshape(len(tangents[group]), -1)
            changes[site] = changes[site] + np.einsum("naksb,nk->nasb", slopes, weights)
        found = []
        for tensor, change in zip(self.tensors, changes, strict=True):
            rows = [np.concatenate([tensor, change], 3), np.concatenate([0 * tensor, tensor], 3)]
            found.append(np.concatenate(rows, 1))
        found[0] = found[0][:, :1]
        found[-1] = found[-1].sum(3, keepdims=True)
        return found
