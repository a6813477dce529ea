"""Validation rows for a training loop, and the rule that stops it early."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...runtime.arrays import AnyArray, is_traced
from ...runtime.checks import as_count, as_generator, require_same_columns
from ..alignment import as_labelled, stratified_order

Labelled = tuple[AnyArray, AnyArray]


def labelled_sets(
    X: Any, y: Any, task: str, validation: Any, key: Any
) -> tuple[list[Labelled], Any]:
    """Return the training set, then any validation set, and whether the targets are classes."""
    rows, targets, is_classes = as_labelled(X, y, task)
    if validation is None:
        return [(rows, targets)], is_classes
    if isinstance(validation, numbers.Real):
        return _hold_out(rows, targets, float(validation), key), is_classes
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a share of the rows, such as 0.2, or a pair (X, y).")
    require_same_columns(X, validation[0])
    task = task if is_traced(is_classes) else "classification" if is_classes else "regression"
    others, other_targets, _ = as_labelled(validation[0], validation[1], task, " for validation")
    if others.shape[1:] != rows.shape[1:] or len(others) < 2:
        raise ValueError(
            f"validation needs two or more rows of shape {rows.shape[1:]}, like those of X, but "
            f"its shape is {others.shape}."
        )
    return [(rows, targets), (others, other_targets)], is_classes


def _hold_out(rows: AnyArray, targets: AnyArray, share: float, key: Any) -> list[Labelled]:
    """Split into training and validation rows, which both span the classes or the targets."""
    n, n_held = len(rows), round(share * len(rows)) if 0 < share < 1 else 0
    if not 2 <= n_held <= n - 2:
        raise ValueError(
            f"validation must be a share between 0 and 1 that leaves two of the {n} rows on each "
            f"side, not {share}."
        )
    order = stratified_order(targets, as_generator(0 if is_traced(key) else key))
    is_held = np.zeros(n, bool)
    is_held[order[((np.arange(n_held) + 0.5) * n / n_held).astype(int)]] = True
    return [(rows[chosen], targets[chosen]) for chosen in (~is_held, is_held)]


def in_batches(rows: AnyArray, targets: AnyArray, size: int | None) -> list[Labelled]:
    """Cut shuffled rows into equal batches of at most `size`. A few repeats fill the last."""
    n = len(rows)
    n_batches = -(-n // (size or n))
    batches = np.resize(np.random.default_rng(0).permutation(n), (n_batches, -(-n // n_batches)))
    return [(rows[batch], targets[batch]) for batch in np.sort(batches)]


class EarlyStopping:
    """Keeps the `best` of the candidates that it observes, and that one's number as `best_step`."""

    def __init__(self, patience: int | None) -> None:
        self.patience = None if patience is None else as_count("patience", patience)
        self.best: Any = None
        self.best_step: Any = 0
        self._least: Any = np.inf
        self._losses: list[Any] = []

    def observe(self, loss: Any, candidate: Any) -> None:
        """Take the loss of the next candidate."""
        new, old = (candidate, len(self._losses), loss), (self.best, self.best_step, self._least)
        if self.patience and is_traced(loss):
            raise ValueError("patience cannot stop a loop under jit, vmap or grad. Leave it out.")
        if self._losses and is_traced(loss):
            new = jax.tree.map(lambda a, b: jnp.where(loss < self._least, a, b), new, old)
        elif self._losses and not loss < self._least:
            new = old
        self.best, self.best_step, self._least = new
        self._losses.append(loss)

    @property
    def is_over(self) -> bool:
        """Whether the last `patience` candidates were all no better."""
        return bool(self.patience) and len(self._losses) - 1 - self.best_step >= self.patience

    def losses(self) -> AnyArray:
        """Return the loss of each candidate."""
        return jnp.stack(self._losses) if is_traced(self._losses) else np.array(self._losses)
