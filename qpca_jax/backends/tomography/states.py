"""The backend: rows that were measured once, when they were bound, and answer from their fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
import pennylane as qp
from jaxtyping import Float
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from ...circuits.tapes import record as record_tape
from ...circuits.tapes import wire_order
from ...circuits.trace_check import stand_in
from ...linalg.marginals import flat_marginals, product_marginals
from ...linalg.operators import Mixture
from ...runtime.arrays import AnyArray, abs2, is_traced, matmul
from ...runtime.host import as_numpy_views, call_on_host, to_jax
from ..base.noise import Noise
from ..base.states import Amplitudes, Preparations, PreparedStates
from ..jobs.jobs import Jobs
from ..sampled.experiments import key_data
from ..sampled.recording import Recorded, record_rows
from .bias import nearest_gram, nearest_real, shrinkage, unbiased_fidelities, unbiased_mixture
from .measurement import measure_record
from .protocol import Tomography, Unsuitable, least_infidelity
from .record import StateRecord


def as_protocol(protocol: Any) -> Tomography | StateRecord | None:
    """Check `protocol`. None means pairs, and a record means tomography as it was done there."""
    if protocol is None or isinstance(protocol, Tomography | StateRecord):
        return protocol
    if not isinstance(protocol, str) or protocol not in ("pairs", "tomography"):
        raise ValueError(
            f"protocol must be 'pairs', 'tomography' or a qpca_jax.Tomography, not {protocol!r}."
        )
    return Tomography() if protocol == "tomography" else None


def _refuse_gradient(*_: Any) -> Any:
    raise ValueError(
        "Tomography has no gradient. With shots, differentiate protocol='pairs', which uses the "
        "parameter-shift rule."
    )


def _on_host(function: Callable[..., Any], like: Any, *args: Any) -> Any:
    """Call a NumPy function, through a callback if JAX is tracing. `like` has its shapes."""
    if not is_traced(args):
        return function(*as_numpy_views(args))
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, jax.dtypes.canonicalize_dtype(a.dtype)), like
    )
    called = jax.custom_jvp(partial(call_on_host, function, shapes))
    called.defjvp(_refuse_gradient)
    return called(*args)


class TomographyNoise(Noise):
    """The noise of fitted states. All entries of a row share the error of its state."""

    infidelity: Float[AnyArray, ""] = eqx.field(kw_only=True)
    size: int = eqx.field(static=True, kw_only=True)

    @classmethod
    def expected(cls, n_wires: int, n_bases: int, shots: int) -> Self:
        """Return the noise to expect of an ideal device."""
        # The factor is what fits of random states reach, from 6 bases up.
        infidelity = (1 + 1.6 / n_bases) * least_infidelity(n_wires, n_bases * shots)
        return cls(shots, infidelity=np.asarray(infidelity), size=2**n_wires)

    def variance(self, entries: AnyArray) -> AnyArray:
        # Each state errs towards the other by e / (d - 1), and its e is itself uncertain.
        towards = self.infidelity / (self.size - 1)
        return towards * (4 * (entries * (1 - entries)).clip(0) + 2 * self.infidelity * entries**2)

    def spectral_floor(self, gram: AnyArray) -> AnyArray:
        # The errors form a random N x 2d matrix. They line up only as far as the states do.
        edge = (len(gram) ** 0.5 + (2 * self.size) ** 0.5) ** 2 / (self.size - 1)
        return self.infidelity * (edge * gram.mean() ** 0.5).clip(2)


class TomographyStates(PreparedStates):
    """A record of counts, with the circuits behind it if they are still known."""

    has_amplitudes: ClassVar[bool] = True
    record: StateRecord
    recorded: Recorded | None = None

    @classmethod
    def measured(
        cls,
        circuit: qp.QNode,
        rows: AnyArray,
        params: Any,
        shots: int,
        protocol: Tomography | StateRecord,
        jobs: Jobs | None,
        key: Any,
    ) -> Self:
        """Measure the rows now, or refuse before anything is sent."""
        circuits = record_rows(circuit, rows, params, shots)
        if circuits.has_channels:
            raise Unsuitable(
                "Tomography fits pure states, but this circuit has noise channels, so its states "
                "are mixed. Use protocol='pairs'. To mimic hardware, add the noise to the device."
            )
        wires = _wires(circuit, rows, params, circuits)
        if isinstance(protocol, StateRecord):
            _require_among(wires, protocol.wires)
            wires, bases = protocol.wires, protocol.bases
        else:
            bases = protocol.bases(len(wires), shots)
        circuits = replace(circuits, sampler=replace(circuits.sampler, first_labels=wires))

        def measure(circuits: Recorded, data: Any) -> StateRecord:
            key = None if data is None else jax.random.wrap_key_data(data)
            return measure_record(circuits, bases, jobs, key)

        like = StateRecord.made_up(len(circuits), bases, wires, circuits.is_real)
        return cls(_on_host(measure, like, circuits, key_data(key)), circuits)

    def __len__(self) -> int:
        return len(self.record)

    def __getitem__(self, rows: Any) -> TomographyStates:
        return TomographyStates(self.record[rows], self.recorded and self.recorded[rows])

    @property
    def circuits(self) -> Preparations:
        return self.recorded or Amplitudes(self.record.states)

    @property
    def measurements(self) -> StateRecord:
        return self.record

    @property
    def is_mixed(self) -> bool:
        return False

    @property
    def noise(self) -> Noise:
        record = self.record
        shots = self.recorded.sampler.shots if self.recorded else int(record.counts[0, 0].sum())
        infidelity = np.asarray(record.infidelity.mean())
        return TomographyNoise(shots, infidelity=infidelity, size=2**self.n_wires)

    def fidelities(self, other: Any = None, *, max_memory: float | None = None) -> AnyArray:
        """A Gram matrix is moved to the nearest one with a unit diagonal."""

        def entries(left: StateRecord, right: StateRecord | None) -> np.ndarray:
            return nearest_gram(left.kernel()) if right is None else left.kernel(right).clip(0, 1)

        like = jax.ShapeDtypeStruct((len(self), len(other or self)), float)
        return _on_host(entries, like, self.record, other and other.record)

    def fidelity_pairs(self, pairs: np.ndarray) -> AnyArray:
        states, errors = self.record.states[pairs.T], self.record.infidelity[pairs.T]
        raw = abs2((states[0].conj() * states[1]).sum(1))
        return unbiased_fidelities(raw, errors[0], errors[1], 2**self.n_wires).clip(0, 1)

    @property
    def measured_wires(self) -> tuple[Any, ...]:
        return self.record.wires

    def reduced_states(self, groups: np.ndarray) -> AnyArray:
        factors = shrinkage(self.record.infidelity, 2**self.n_wires)[:, None]

        def unbiased(pieces: list[tuple[int, ...]]) -> AnyArray:
            mixed = np.concatenate([np.eye(2 ** len(p)) / 2 ** len(p) for p in pieces], axis=None)
            return mixed + (flat_marginals(self.record.states, pieces) - mixed) / factors

        return product_marginals({tuple(range(self.n_wires)): unbiased}, groups, len(self))

    def estimate_reduced_states(self, groups: np.ndarray) -> tuple[AnyArray, AnyArray]:
        # An infidelity e, spread over d - 1 directions, gives <P> the variance
        # 2 e (1 - <P>^2) / (d - 1). Over all P on a group, the squares add up to its purity.
        rhos = self.reduced_states(groups)
        is_read = groups < self.n_wires
        spread = (2.0 ** is_read.sum(1) - abs2(rhos).sum((2, 3))).clip(0).sum(1)
        return rhos, 2 * self.record.infidelity / (2**self.n_wires - 1) * spread

    def _states(self) -> AnyArray:
        """Return the fitted states, made real if the circuit's gates are."""
        states = self.record.states
        return _on_host(nearest_real, abs(states), states) if self.record.is_real else states

    def amplitudes(self, dtype: Any = None) -> jax.Array:
        states = self._states()
        return to_jax(states.astype(dtype or states.dtype))

    def overlaps(self, other: Any = None) -> AnyArray:
        return matmul(self._states().conj(), (other or self)._states().T)

    def average(self, weights: AnyArray) -> Mixture:
        states = self._states()
        # Half of a fit's error is imaginary.
        infidelity = self.record.infidelity / (1 if np.iscomplexobj(states) else 2)
        return Mixture(*_on_host(unbiased_mixture, (states, weights), states, weights, infidelity))


def _wires(circuit: qp.QNode, rows: AnyArray, params: Any, circuits: Recorded) -> tuple[Any, ...]:
    """Return the wires that the circuit names. A template may leave some idle on these rows."""
    tape = record_tape(circuit, *jax.tree.map(stand_in, (rows[0], params)))
    gates = (op for op in tape.operations if not isinstance(op, qp.Barrier))
    named = Wires.all_wires([*(op.wires for op in gates), circuits.sampler.first_labels])
    whole = QuantumScript([qp.Identity(named)])
    return tuple(wire for wire in wire_order(circuit.device, whole) if wire in named)


def _require_among(wires: tuple[Any, ...], measured: tuple[Any, ...]) -> None:
    if extra := [wire for wire in wires if wire not in measured]:
        raise ValueError(
            f"These rows use the wires {extra}, which were not measured for the earlier rows. Name "
            "every wire in the circuit, for example with qp.Identity(wires), and start again."
        )
