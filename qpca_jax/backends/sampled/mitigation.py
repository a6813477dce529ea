"""Undo readout error and gate noise, with a few calibration circuits for a whole experiment.

Readout error is inverted wire by wire, shot by shot. Gate noise then leaves a shot unharmed with
some chance s, the survival. It is learned from echoes, whose ideal result is known, and from some
of the experiment's own circuits, the probes, which are run again with every gate tripled.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qp
from scipy.special import entr

from ..execution.requests import SampleRequest
from .measurement import Gates, Measurement

_N_ECHOES, _N_PROBES, _FOLD = 16, 8, 3
# The size that a fitted correction is expected to have. Noisy probes then give none.
_PRIOR_WIDTH = 0.3
_LEAST_SURVIVAL = 0.02
# A smaller slope is more often the probes' noise than the device's, and would blow it up.
_LEAST_SHRINKAGE = 0.5

Run = tuple[Measurement, list[Gates]]


class Calibration:
    """Circuits that describe the device, among them one that prepares zeros and one for ones.

    `Jobs.run` gives the `requests` new samples whenever the device's calibration changes.
    """

    def __init__(self, n_wires: int, shots: int) -> None:
        self.requests: list[SampleRequest] = []
        self._shots, self._fits = shots, {}
        self._samples: dict[Any, dict[int, np.ndarray]] = defaultdict(dict)
        for gates in ([], [qp.X(wire) for wire in range(n_wires)]):
            self._add("readout", gates, n_wires, is_readout=True)

    def _add(self, group: Any, gates: Sequence[Any], n_wires: int, **options: Any) -> None:
        def use(place: int, samples: np.ndarray) -> None:
            self._samples[group][place] = samples
            self._fits.clear()

        receive = partial(use, len(self.requests))
        self.requests.append(SampleRequest(lambda: gates, n_wires, self._shots, receive, **options))

    def _fitted(self, name: Any, fit: Callable[[], Any]) -> Any:
        if name not in self._fits:
            self._fits[name] = fit()
        return self._fits[name]

    def readout(self) -> np.ndarray:
        """Return the chance of reading each bit, with axes (wire, read, prepared)."""

        def fit() -> np.ndarray:
            ones = np.stack([bits.mean(0) for bits in self._samples["readout"].values()], 1)
            return np.stack([1 - ones, ones], 1)

        return self._fitted("readout", fit)


def _require_signal(survival: Any) -> None:
    if np.min(survival) < _LEAST_SURVIVAL:
        raise ValueError(
            "Noise has wiped out the signal, so it cannot be mitigated. Use fewer gates, or "
            "better qubits."
        )


class Mitigation(Calibration):
    """The calibration circuits for an experiment's runs, and the correction that they give."""

    def __init__(self, runs: Iterable[Run], shots: int) -> None:
        probes: dict[Measurement, list[list[Gates]]] = defaultdict(list)
        echoes: dict[Measurement, dict[int, list[Gates]]] = defaultdict(dict)
        self._probe_rows: dict[Measurement, list[int]] = {}
        seen, dice = defaultdict(int), random.Random(0)
        for measurement, parts in runs:  # Reservoir sampling, since the runs may be millions.
            seen[measurement] += 1
            if len(kept := probes[measurement]) < _N_PROBES:
                kept.append(parts)
            elif (place := dice.randrange(seen[measurement])) < _N_PROBES:
                kept[place] = parts
            for ordered in (parts, parts[::-1]) if measurement.echo else ():
                echoes[measurement].setdefault(id(ordered[0]), ordered)
        super().__init__(max((measurement.n_wires for measurement in probes), default=1), shots)
        for measurement, kept in probes.items():
            # Rows differ a little in their noise, so the probes' own rows come first.
            rows = echoes[measurement]
            own = [id(part) for parts in kept for part in parts] if rows else []
            chosen = list(dict.fromkeys([*own, *dice.sample(list(rows), len(rows))]))[:_N_ECHOES]
            self._probe_rows[measurement] = [chosen.index(row) for row in own]
            self._plan(measurement, kept, [rows[row] for row in chosen])

    def _plan(self, measurement: Measurement, probes: list[Any], echoes: list[Any]) -> None:
        echo, circuits = measurement.echo, {"probe": [measurement.join(*parts) for parts in probes]}
        if echo and not any(len(op.wires) == 2 for gates in circuits["probe"] for op in gates):
            circuits["probe"] = []  # Echoes tell all there is to know of single wires.
        circuits["echo"] = [echo(*parts) for parts in echoes if echo]
        for name, some in circuits.items():
            for fold in (1, _FOLD) if circuits["probe"] else (1,):
                options = {"fold": fold, "may_invert": echo is not None}
                for gates in some:
                    self._add((measurement, name, fold), gates, measurement.n_wires, **options)

    def _values(self, measurement: Measurement, samples: np.ndarray) -> np.ndarray:
        """Return each shot's statistic, without readout error on average."""
        from_zero, from_one = self.readout()[: samples.shape[1], 1].T
        _require_signal(from_one - from_zero)
        return measurement.statistic((samples - from_zero) / (from_one - from_zero))

    def _before_readout(self, measurement: Measurement, samples: np.ndarray) -> np.ndarray:
        return self._values(measurement, samples).mean(0)

    def _means(self, measurement: Measurement, name: str, fold: int) -> np.ndarray:
        found = self._samples[measurement, name, fold].values()
        return np.array([self._before_readout(measurement, samples) for samples in found])

    def estimate(self, measurement: Measurement, samples: np.ndarray) -> np.ndarray:
        """Return what `measurement.estimate` would be without noise."""
        fit = self._fit_overlaps if measurement.echo else self._fit_shrinkage
        correct = self._fitted(measurement, partial(fit, measurement))
        if measurement.echo:
            return correct(self._before_readout(measurement, samples))
        # This correction is affine, so it applies shot by shot and scales the variance too.
        return measurement.summary(correct(self._values(measurement, samples)))

    def _fit_overlaps(self, measurement: Measurement) -> Callable[[Any], Any]:
        """Fit P(all zeros) = s K + (1 - s) (1 / d - c K log K).

        With c = 0 this is depolarizing noise. But a local error leaves a state near where it was,
        and so brings similar states together more often than chance would.
        """
        uniform = 0.5**measurement.n_wires
        once, thrice = (
            (1 - self._means(measurement, "echo", fold) - uniform) / (1 - uniform)
            for fold in (1, _FOLD)
        )
        _require_signal(survival := once.mean())

        def rescaled(missed: Any, survival: Any) -> Any:
            return uniform + (1 - missed - uniform) / survival

        c = 0.0
        if len(thrice) and thrice.mean() > _LEAST_SURVIVAL:
            rows = self._probe_rows[measurement]
            s1, s3 = once[rows].mean(), max(thrice[rows].mean(), _LEAST_SURVIVAL)
            plain = rescaled(self._means(measurement, "probe", 1), s1)
            folded = rescaled(self._means(measurement, "probe", _FOLD), s3)
            slope = (1 / s3 - 1 / s1) * entr(plain.clip(0, 1))
            variance = (1 / s1**2 + 1 / s3**2) / (4 * self._shots)
            c = slope @ (folded - plain) / (slope @ slope + variance / _PRIOR_WIDTH**2)

        def correct(missed: Any) -> Any:
            kernel = rescaled(missed, survival)
            return 1 - kernel + c * (1 / survival - 1) * entr(np.clip(kernel, 0, 1))

        return correct

    def _fit_shrinkage(self, measurement: Measurement) -> Callable[[Any], Any]:
        """Fit how a mean shrinks towards a fixed point: by s, and when folded by s^3."""
        probes = self._samples[measurement, "probe", 1].values()
        if not probes:
            return lambda mean: mean
        # Two halves of the shots have independent noise, so their product has none on average.
        halves = (np.array_split(np.random.default_rng(0).permutation(s), 2) for s in probes)
        first, second = np.swapaxes(
            [[self._before_readout(measurement, h) for h in p] for p in halves], 0, 1
        )
        plain, folded = (first + second) / 2, self._means(measurement, "probe", _FOLD)
        ridge = np.mean((first - second) ** 2) / 2 / _PRIOR_WIDTH**2 + np.finfo(float).eps

        def scatter(a: np.ndarray, b: np.ndarray) -> Any:
            return (
                np.sum((a - a.mean(0)) * b, 0 if measurement.has_columns else None).clip(0) + ridge
            )

        survival = np.sqrt(scatter(folded, plain) / scatter(first, second)).clip(
            _LEAST_SHRINKAGE, 1
        )
        center = plain.mean(0)
        drift = (folded.mean(0) - center) / (survival + survival**2)
        return lambda mean: center - drift + (mean - center) / survival
