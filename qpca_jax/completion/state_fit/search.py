"""Fit blocks of rows together, by reflections where descent would stop at a local minimum."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from .model import (
    StateModel,
    Window,
    chi_square,
    descend,
    gaussian,
    is_poor_fit,
    nearest_rotation,
    unit,
)
from .retrieval import phase_retrieve, refine
from .tuning import TUNING


def _reflect(model: StateModel, window: Window, rng: np.random.Generator) -> Iterator[StateModel]:
    """Yield ever new candidates with the model's dimension and fixed rows, from a random start.

    The matrix of inner products has the measured magnitudes, and it has a low rank. Relaxed
    averaged reflections about those two sets do not stop at a local minimum, as descent does.
    """
    n, d, fixed = len(window.mask), model.dimension, model.states[: window.n_fixed]
    step = 1 if window.degree > TUNING.full_step_degree * d else TUNING.step
    relaxation = 1 - TUNING.relaxation_slope * min(d, TUNING.large_dimension)
    # A local minimum mistakes its own residuals for noise. True noise also lifts the lowest entry.
    offset = float(np.clip(window.values[window.mask].min(), 0, model.offset))
    contrast = max(1 - offset * d, model.contrast)
    magnitudes = np.sqrt(((window.values - offset) / contrast).clip(0, 1), dtype=np.float32)
    states = np.vstack([fixed, unit(gaussian(rng, n - len(fixed), d))], dtype=np.complex64)
    point, basis = states @ states.conj().T, np.linalg.qr(states)[0]
    known = np.s_[: len(fixed), : len(fixed)]
    among_fixed = point[known].copy()
    while True:
        for _ in range(TUNING.n_reflections):
            measured = point * np.where(window.mask, magnitudes / (abs(point) + 1e-20), 1)
            np.fill_diagonal(measured, 1)
            measured[known] = among_fixed
            mirrored = 2 * measured - point
            # One power step follows the leading eigenspace, which moves slowly.
            basis = np.linalg.qr(mirrored @ basis + TUNING.power_shift * n / d * basis)[0]
            values, vectors = np.linalg.eigh(basis.conj().T @ mirrored @ basis)
            states = basis @ vectors * np.sqrt(values.clip(1e-6))
            low_rank = states @ states.conj().T
            point += step * (relaxation * (low_rank - mirrored) + measured - point)
        # Inner products leave a rotation open, which the fixed rows decide.
        found = states[len(fixed) :] @ nearest_rotation(states[: len(fixed)], fixed)
        found = np.vstack([fixed, unit(found)])
        yield StateModel(found, min(contrast, 1 - offset), offset)


def _search(
    model: StateModel, block: Window, rng: np.random.Generator, spare: float = 1.0
) -> StateModel | None:
    """Return a fit of the block that is not poor, if reflections find one in time."""
    n_rounds = 1 + (len(block.mask) - block.n_fixed) // TUNING.rows_per_search
    for candidate in islice(_reflect(model, block, rng), min(n_rounds, TUNING.n_searches)):
        if not is_poor_fit(candidate := descend(candidate, block, prior=False), block, spare):
            return refine(candidate, block, rng)
    return None


def _count_dense(mask: np.ndarray) -> int:
    """Return the number of leading rows among which most entries are measured."""
    sizes = np.arange(1, len(mask) + 1)
    is_dense = 2 * np.tril(mask).sum(1).cumsum() >= TUNING.dense_share * sizes * (sizes - 1)
    return int(np.count_nonzero(is_dense))


def _place_ready(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Give a state to the next row, and to those after it that have about as many anchors."""
    n = len(model.states)
    anchors = window.mask[n:, :n].sum(1)
    enough = min(TUNING.ready_share * anchors[0], TUNING.enough_anchors * model.dimension)
    count = len(anchors) if (anchors >= enough).all() else int((anchors >= enough).argmin())
    if anchors[0]:
        found = phase_retrieve(model, window, n + np.arange(count), rng)
    else:
        found = unit(gaussian(rng, count, model.dimension))
    return model._replace(states=np.vstack([model.states, found]))


def _solve_block(
    model: StateModel, window: Window, start: int, usual: float, rng: np.random.Generator
) -> tuple[StateModel, bool]:
    """Fit the rows from `start` on together, against their anchors. Tell whether that failed.

    Entries among these rows can decide what each one's anchors leave open. Descent finds that
    only from a good start, so rows that fit worse than the `usual` chi-square are searched.
    """
    n, d = len(model.states), model.dimension
    links = window.mask[start:n, :start].sum(0)
    n_fixed = min(np.count_nonzero(links), TUNING.most_anchors[0] * d)
    rows = np.append(np.argsort(-links, kind="stable")[:n_fixed], range(start, n))
    block = window.among(rows)._replace(n_fixed=n_fixed)
    local = refine(model._replace(states=model.states[rows]), block, rng, TUNING.n_trial_rounds)
    spare = 1 - 2 * (d - 1) / max(1, np.tril(block.mask)[n_fixed:].sum(1).mean())
    is_local_minimum = is_poor_fit(local, block, spare) and chi_square(local, block) > usual
    if n_fixed and spare > TUNING.least_spare and is_local_minimum:
        local = _search(local, block, rng, spare) or local
    states = np.vstack([model.states[:start], local.states[n_fixed:]])
    return model._replace(states=states), is_poor_fit(local, block)


def add_rows(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Give the window's remaining rows a state each, block by block, and refine all rows."""
    first, n_failures = len(model.states), 0
    placed = window.among(slice(first))._replace(n_fixed=0)
    usual = TUNING.poor_noise * chi_square(model, placed)
    while (start := len(model.states)) < len(window.mask):
        size = max(TUNING.least_block, model.dimension // 2)
        while len(model.states) < min(start + size, len(window.mask)):
            model = _place_ready(model, window, rng)
        # A misplaced row would mislead those after it. A fit that stays poor is past helping.
        if n_failures < TUNING.n_failures and window.mask[start:, start:].any():
            start = max(first, min(start, len(model.states) - 2 * size))
            model, failed = _solve_block(model, window, start, usual, rng)
            n_failures = (n_failures + 1) * failed
    return refine(model, window, rng)


def escape_local_minimum(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Search the leading rows for a far better fit, if they are too few for descent to find it."""
    d = model.dimension
    if window.n_fixed or window.degree >= TUNING.descent_degree * d:
        return model
    leading = window.mask[: TUNING.searched_rows * d, : TUNING.searched_rows * d]
    for n in sorted({_count_dense(leading), len(leading)}):
        block = window.among(slice(n))
        is_solvable = block.degree > d * (2 + TUNING.search_degree_slope * d)
        if is_solvable and is_poor_fit(model, window) and (found := _search(model, block, rng)):
            found = add_rows(found, window, rng)
            model = min(model, found, key=lambda each: chi_square(each, window))
    return model
