"""Grow a circuit until its error bound meets the tolerance, and then prune it."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...linalg.operators import Dense, Mixture, PsdOperator
from .costs import RIDGE, compact
from .error_bound import Certifier
from .growth.moves import idle_gates, random_gates, random_layers, steepest_gates
from .growth.simulator import Circuit, Program, Simulator
from .training import Limits, OnStep, minimize

# A round's training ends when ten steps add less than this share to what it has gained.
_PLATEAU = 0.1
_ROUND_STEPS, _PRUNING_STEPS, _LAYER_STEPS, _LAST_STEPS = 300, 100, 700, 2000
_PRUNING_FAILURES = 6
# Layers lose a gate only by training all over, so pruning them gets a limit in steps and in work.
_RETRAINING_STEPS, _RETRAINING_SECONDS = 1200, 0.8
# A round that gains less than this share of the bound is stuck at a saddle or a false minimum.
_STALLED = 1e-4
# Layers, as multiples of the fewest gates that can be exact. The first two only get near.
_SURPLUSES, _NEAR = (0.97, 1.25, 1.7, 2.0, 2.0), 1e-4


class Candidate(NamedTuple):
    """A trained circuit, with its cost and its vectors as the simulator holds them."""

    circuit: Circuit
    cost: float
    vectors: np.ndarray


def restricted(operator: PsdOperator, strings: np.ndarray) -> PsdOperator:
    """Return a compact operator's part on some bit strings."""
    if isinstance(operator, Mixture):
        return compact(Mixture(operator.rows[:, strings], operator.weights), len(strings))
    return Dense(operator.entries[np.ix_(strings, strings)])


class Grower:
    """Trains circuits of a simulator's pool, on rho's part in its sector.

    Attributes:
        curve: the two-qubit gates and the error bound of each circuit that was kept.
    """

    def __init__(
        self,
        simulator: Simulator,
        operator: PsdOperator,
        costs: list[str],
        limits: Limits,
        most_gates: float,
        rng: np.random.Generator,
        on_step: OnStep,
    ) -> None:
        self._simulator, self._limits = simulator, limits
        self._most_gates, self._rng, self._on_step = most_gates, rng, on_step
        self._certifier, self._n_steps = Certifier(operator), 0
        self.cost_name, self._last_cost = costs[0], costs[-1]
        self.curve: list[tuple[int, float]] = []
        self._kept: list[Candidate] = []
        k = simulator.starts.shape[1]
        # The angles that it takes to place k real vectors, which is half of that for complex ones.
        self._freedom = k * (operator.width - (k + 1) / 2)

    def _cost(self, vectors: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the layer's cost of this name, and its derivative by the conjugate vectors."""
        images = np.zeros_like(vectors)
        images[:-1] = self._certifier.images(vectors[:-1].T).T
        matrix, weights = vectors.conj().T @ images, np.arange(vectors.shape[1], 0, -1)
        if self.cost_name == "global":
            shares = weights / len(weights)
            return float(1 - np.real(matrix.diagonal()) @ shares), -images * shares
        factor = np.linalg.cholesky(matrix + RIDGE * np.eye(len(matrix)))
        inverse = np.linalg.inv(factor)
        duals = images @ (inverse.conj().T * (-weights / 2) @ inverse)
        return float(-weights @ np.log(factor.diagonal().real)), duals

    def _values(self, vectors: np.ndarray) -> np.ndarray:
        return np.vecdot(vectors[:-1].T, self._certifier.images(vectors[:-1].T)).real.clip(0)

    def _components(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._values(vectors)
        order = np.argsort(-values, kind="stable")
        return values[order], vectors[:-1].T[order]

    def _meets(self, vectors: np.ndarray, share: float = 1.0) -> bool:
        return self._certifier.meets(*self._components(vectors), share * self._limits.tolerance)

    def _gates(self, circuit: Circuit) -> int:
        return int(self._simulator.costs[circuit.gates].sum())

    @property
    def _is_over(self) -> bool:
        return self._n_steps >= self._limits.steps or self._limits.seconds_left <= 0

    def _train(
        self, circuit: Circuit, steps: int, is_done: Callable[..., bool], plateau: float = 0.0
    ) -> Candidate:
        program, angles, costs = Program(self._simulator, circuit.gates), circuit.angles.copy(), []

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            angles[program.is_used] = flat
            return program.differentiate(angles, self._cost)

        def on_step(value: float) -> None:
            self._n_steps += 1
            costs.append(value)
            self._on_step(self.cost_name, value)

        def ends(vectors: np.ndarray) -> bool:
            is_flat = len(costs) > 10 and costs[-11] - costs[-1] <= plateau * (costs[0] - costs[-1])
            return is_flat or is_done(vectors)

        limits = self._limits._replace(steps=max(1, min(steps, self._limits.steps - self._n_steps)))
        flat, cost, vectors = minimize(objective, angles[program.is_used], limits, on_step, ends)
        angles[program.is_used] = flat
        return Candidate(Circuit(circuit.gates, angles), cost, vectors)

    def _record(self, found: Candidate) -> float:
        """Return a circuit's bound, and keep the circuit."""
        bound = self._certifier.bound(*self._components(found.vectors), self._limits.deadline)
        self.curve.append((self._gates(found.circuit), bound))
        self._kept.append(found)
        return bound

    def _best(self) -> Candidate:
        """Return the last circuit that met the tolerance, or else the one with the least bound."""
        bounds = np.maximum([bound for _, bound in self.curve], self._limits.tolerance)
        return self._kept[::-1][bounds[::-1].argmin()]

    def _add_gates(self, circuit: Circuit, share: float, goes_on: Callable[..., bool]) -> None:
        """Add a share more gates in each round, while they fit and `goes_on(gates, bound)`."""
        simulator, gain = self._simulator, np.inf
        # Random gates may have to be several times as many as the degrees of freedom.
        longest = 6 * self._freedom + 8 * simulator.n_qubits
        found = self._train(circuit, _LAST_STEPS, self._meets, _PLATEAU / 10)
        while (bound := self._record(found)) > self._limits.tolerance and not self._is_over:
            circuit = found.circuit
            size, room = len(circuit.gates), self._most_gates - self._gates(circuit)
            if not goes_on(self._gates(circuit), bound) or size >= longest or room <= 0 < size:
                break
            count = max(1, math.ceil(share * size))
            if gain < _STALLED * bound:
                circuit = random_gates(simulator, circuit, size // 2 + 4, room, self._rng)
            else:
                pair = found.vectors, self._cost(found.vectors)[1]
                circuit = steepest_gates(simulator, circuit, *pair, count, room, self._rng)
            if len(circuit.gates) == size:
                break
            before, found = found, self._train(circuit, _ROUND_STEPS, self._meets, _PLATEAU)
            gain = abs(before.cost - found.cost)

    def _layers(self) -> list[int]:
        """Return the two-qubit gates of each layered circuit that the limits allow."""
        simulator, least = self._simulator, self._freedom / 2
        most = min(self._most_gates, self._limits.seconds_left / 600 / simulator.seconds_per_gate)
        surpluses = _SURPLUSES if self._limits.tolerance >= _NEAR else _SURPLUSES[2:]
        sizes = [least * s + simulator.n_qubits * (s == 2) for s in surpluses]
        return [int(min(size, most)) for size in sizes] if most >= least else []

    def _add_dense(self, circuit: Circuit) -> bool:
        """Add gates while the data has structure for them to find, and then go over to layers.

        Returns whether it did. Near the size at which a circuit can be exact, random layers train
        many times faster than gates that start as the identity.
        """
        sizes, least = self._layers(), self._freedom / 2
        sizes = sizes if self._simulator.costs.any() else []

        def pays(gates: int, bound: float) -> bool:  # Dense data's error falls about as 1 / gates.
            is_early = gates < min(max(least / 16, 4 * self._simulator.n_qubits), 2 * least)
            return not sizes or is_early or gates * bound < least * self._limits.tolerance

        self._add_gates(circuit, 1 / 4, pays)
        if self.curve[-1][1] <= self._limits.tolerance or not sizes or self._is_over:
            return False
        for size in sizes:
            circuit = random_layers(self._simulator, size, self._rng)
            found = self._train(
                circuit, _LAYER_STEPS if size < sizes[-1] else _LAST_STEPS, self._meets
            )
            if self._record(found) <= self._limits.tolerance or self._is_over:
                break
        return True

    def _prune(self, found: Candidate, share: float, steps: int, budget: int) -> None:
        """Remove the gates that do least, for as long as training wins the tolerance back.

        A `share` of the gates goes at first, with `steps` to recover, and `budget` steps in all.
        """
        last_step = self._n_steps + budget
        count, failures = math.ceil(share * len(found.circuit.gates)), 0
        while failures < _PRUNING_FAILURES and self._n_steps < last_step and not self._is_over:
            values = self._values(found.vectors)
            idle = idle_gates(self._simulator, found.circuit, found.vectors, values)
            if not len(idle := idle[failures : failures + count]):
                break
            trial = self._train(
                found.circuit.without(idle), min(steps, last_step - self._n_steps), self._meets
            )
            if self._meets(trial.vectors):
                self._record(found := trial)
            elif count > 1:
                count //= 2
            else:
                failures += 1

    def grow(self, start: Circuit, is_dense: bool) -> tuple[Circuit, np.ndarray, np.ndarray]:
        """Return the best circuit, with its vectors as rows and their values."""
        limits, is_layered = self._limits, False
        # A tenth of the steps and of the time is kept for the last training.
        deadline = time.monotonic() + 0.9 * limits.seconds_left
        self._limits = Limits(limits.tolerance, math.ceil(0.9 * limits.steps), deadline)
        if is_dense:
            is_layered = self._add_dense(start)
        else:
            self._add_gates(start, 1 / 8, lambda *_: True)
        is_met = self.curve[-1][1] <= limits.tolerance
        if is_met and is_layered:
            seconds = self._simulator.seconds_per_gate * (self.curve[-1][0] + 1)
            budget = min(_RETRAINING_STEPS, int(_RETRAINING_SECONDS / seconds))
            self._prune(self._kept[-1], 1 / 8, _ROUND_STEPS, budget * (budget >= _PRUNING_STEPS))
        elif is_met:
            self._prune(
                self._kept[-1], 1 / 16, _PRUNING_STEPS, max(self._n_steps, 10 * _PRUNING_STEPS)
            )
        found = self._best() if is_met else min(self._kept, key=lambda found: found.cost)
        self._limits = limits
        if self._n_steps < limits.steps:
            # Aiming below the tolerance costs no gate, and leaves the vectors accurate too.
            self.cost_name = self.cost_name if is_met else self._last_cost
            steps = _PRUNING_STEPS if is_met else _LAST_STEPS
            self._record(self._train(found.circuit, steps, partial(self._meets, share=0.1), 1e-3))
        circuit, _, vectors = self._best()
        return circuit, vectors[:-1].T, self._values(vectors)
