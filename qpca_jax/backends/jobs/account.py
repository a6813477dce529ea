"""The options of `Jobs` that every way of sending obeys, and what has been spent under them."""

import numbers
import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self
from weakref import WeakSet

from pennylane.exceptions import DeviceError, WireError

from ...runtime.checks import as_count
from ..execution.cache import Scratch
from ..execution.requests import Cost, SampleRequest
from ..execution.sampler import Sampler

# Trying again would fail again.
_MISTAKES = (
    ValueError,
    TypeError,
    AttributeError,
    NotImplementedError,
    MemoryError,
    DeviceError,
    WireError,
)
_COUNTING = threading.Lock()


def is_mistake(error: Exception) -> bool:
    return isinstance(error, _MISTAKES)


class BudgetError(RuntimeError):
    """The circuits would cost more than is left of the budget, so they were not sent."""


def _seconds(name: str, value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
        raise ValueError(f"{name} must be a number of seconds, not {value!r}.")
    return float(seconds)


class Account:
    """See `Jobs` for the options."""

    def __init__(
        self,
        *,
        max_circuits: int = 300,
        max_shots: int = 10_000_000,
        max_queued: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        max_age: float | timedelta | None = None,
        retries: int = 3,
        backoff: float = 1.0,
        circuit_budget: int | None = None,
        shot_budget: int | None = None,
        progress: bool = False,
        v1_machine: str | None = None,
    ) -> None:
        self.max_circuits = as_count("max_circuits", max_circuits)
        self.max_shots = as_count("max_shots", max_shots)
        self.max_queued = None if max_queued is None else as_count("max_queued", max_queued)
        self.max_age = None if max_age is None else _seconds("max_age", max_age)
        self.retries = as_count("retries", retries, least=0)
        self.backoff = _seconds("backoff", backoff)
        budgets = {"circuit_budget": circuit_budget, "shot_budget": shot_budget}
        self.circuit_budget, self.shot_budget = (
            None if value is None else as_count(name, value, least=0)
            for name, value in budgets.items()
        )
        self.cache, self.progress, self.v1_machine = cache, progress, v1_machine
        self.spent = self.reused = Cost()
        self._owner: Any = None
        self._samplers: dict[str, Any] = {}  # By machine, to reach the jobs that are pending.
        self._own_memory = Scratch()
        self._scratches: WeakSet[Scratch] = WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = vars(type(self)())  # An older pickle lacks the newer options.
        vars(self).update({name: state.get(name, value) for name, value in defaults.items()})

    def _view(self, **changes: Any) -> Self:
        """Return a copy with some changes, which spends from this one's budget."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _owner=self._owner or self, **changes)
        return view

    def _require_fit(self, sampler: Sampler, request: SampleRequest) -> None:
        if request.shots > self.max_shots:
            raise ValueError(
                f"A circuit has {request.shots} shots, but max_shots={self.max_shots}."
            )
        sampler.require_room(request.n_wires)

    def _require_budget(self, cost: Cost) -> None:
        spent, limits = (self._owner or self).spent, (self.circuit_budget, self.shot_budget)
        totals = zip(spent.plus(*cost), limits, strict=True)
        if cost.circuits and any(limit is not None and n > limit for n, limit in totals):
            raise BudgetError(
                f"{cost.circuits:,} circuits with {cost.shots:,} shots were not sent: with the "
                f"{spent.circuits:,} circuits and {spent.shots:,} shots already spent, "
                f"they exceed circuit_budget={self.circuit_budget}, shot_budget={self.shot_budget}."
            )

    def _count(self, spent: Cost = Cost(), reused: Cost = Cost()) -> None:  # noqa: B008
        owner = self._owner or self
        with _COUNTING:
            owner.spent, owner.reused = owner.spent.plus(*spent), owner.reused.plus(*reused)

    def _pause(self, attempt: int) -> None:
        time.sleep(self.backoff * 2**attempt)

    def _retry[T](
        self, call: Callable[[], T], is_final: Callable[[Exception], bool] = is_mistake
    ) -> T:
        for attempt in range(self.retries):
            try:
                return call()
            except Exception as error:
                if is_final(error):
                    raise
            self._pause(attempt)
        return call()
