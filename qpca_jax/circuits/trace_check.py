"""Compare a JAX trace with a plain run of the circuit on NumPy rows, in double precision.

The two differ where Python changes an array behind JAX's back, where JAX clamps an index or rounds
a constant, and where PennyLane takes another branch for a traced value.
"""

import traceback
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pennylane as qp
import scipy.sparse
from jax.extend.core import ClosedJaxpr, Jaxpr
from pennylane.tape import QuantumScript

from ..runtime.arrays import AnyArray, float_dtype, inexact, is_traced, namespace
from ..runtime.host import as_numpy_views, is_staging
from .jaxpr_eval import evaluate
from .tapes import record, representative_rows

# From a tape to its gates: PennyLane operations, or anything with their `name`, `wires` and `data`.
Expand = Callable[[QuantumScript], Sequence[Any]]
AS_WRITTEN: Expand = attrgetter("operations")

# Far above the rounding of a circuit's single-precision arrays, and far below any mistake.
_RELATIVE_ERROR = 1e-5
# What single precision may cost an angle, when the data has the digits to do better.
_ANGLE_ERROR = 1e-3
# Rounded constants that move an angle by more than this would spoil single-precision rows too.
_LARGEST_ROUNDING = 0.05
# The rows to check are chosen among about this many numbers of the data.
_SEARCHED_ENTRIES = 2**18


class Run(NamedTuple):
    """A circuit's gates for one row, their names and wires, and all their parameters in order."""

    gates: Sequence[Any]
    structure: tuple[Any, ...]
    values: list[Any]

    @classmethod
    def of(cls, gates: Sequence[Any]) -> Run:
        structure = tuple((gate.name, *gate.wires) for gate in gates)
        return cls(gates, structure, [_as_array(value) for gate in gates for value in gate.data])

    @property
    def tracers(self) -> list[Any]:
        """The values that a trace must output for `comparisons`."""
        return list(filter(_is_tracer, self.values))


def _as_array(value: Any) -> Any:
    if isinstance(value, float | np.ndarray | jax.Array):
        return value
    return value.toarray() if scipy.sparse.issparse(value) else namespace(value).asarray(value)


def _is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _made_up(shape: tuple[int, ...]) -> np.ndarray:
    """Return distinct numbers that are valid as angles, probabilities and most arguments."""
    return np.asarray(np.random.default_rng(0).uniform(0.1, 0.9, shape))


def stand_in(leaf: Any) -> Any:
    """Return a tracer's value if it has one, as under an eager gradient, or else make one up."""
    if not isinstance(leaf, jax.core.Tracer):
        return as_numpy_views(leaf) if isinstance(leaf, jax.Array) else leaf
    if (value := leaf.to_concrete_value()) is not None:
        return as_numpy_views(value)
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            return jax.random.split(jax.random.key(0), leaf.shape)
    return _made_up(leaf.shape).astype(leaf.dtype)


def _filled_in(run: Run, traced: ClosedJaxpr, rows: np.ndarray) -> Iterator[Run]:
    """Replace the tracers of a run with the outputs of their trace, on each row and stand-ins."""
    with jax.ensure_compile_time_eval():
        found = evaluate(traced.jaxpr, list(map(stand_in, traced.consts)), inexact(rows))
    for i in range(len(rows)):
        numbers = (np.asarray(source.array)[i * source.per_row, at] for source, at in found)
        yield run._replace(values=[next(numbers) if _is_tracer(v) else v for v in run.values])


def _plain_run(circuit: qp.QNode, row: np.ndarray, params: Any, expand: Expand) -> Run:
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        return Run.of(expand(record(circuit, row, params)))


def _run_on_stand_ins(*arguments: Any) -> Run:
    """Return `_plain_run`, with stand-ins for the tracers that the circuit closes over."""
    runs: list[Run] = []
    traced = jax.make_jaxpr(lambda _: runs.append(_plain_run(*arguments)) or runs[0].tracers)(0.0)
    return next(_filled_in(runs[0], traced, np.zeros(1)))


def _draws_random_bits(jaxpr: Jaxpr) -> bool:
    draws = any(equation.primitive.name == "random_bits" for equation in jaxpr.eqns)
    return draws or any(map(_draws_random_bits, jax.extend.core.subjaxprs(jaxpr)))


def lacks_digits(rows: AnyArray, params: Any) -> bool:
    """Tell whether a call is concrete, and JAX's x64 flag is off."""
    return float_dtype() == np.float32 and not (is_traced(rows, params) or is_staging())


def depends_on_flag(traced: ClosedJaxpr) -> bool:
    """Tell whether a trace holds outer tracers or random draws, which the x64 flag would change."""
    return _draws_random_bits(traced.jaxpr) or is_traced(traced.consts)


def allows_double(circuit: qp.QNode, rows: AnyArray, params: Any) -> bool:
    """Tell whether turning on JAX's x64 flag gives a circuit more digits, and changes no more.

    It also breaks code that needs the row in single precision.
    """
    if not lacks_digits(rows, params):
        return float_dtype() == np.float64
    try:
        row = np.asarray(rows[0])
        with jax.enable_x64():
            traced = jax.make_jaxpr(lambda: len(record(circuit, row, as_numpy_views(params))))()
    except Exception:
        return False
    return not depends_on_flag(traced)


def _is_about_values(error: Exception) -> bool:
    """Tell whether a gate refused its numbers. Every row's numbers get that check later."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    checkers = ("pennylane.ops", "pennylane.templates", "qpca_jax.runtime.checks")
    return frame.f_globals["__name__"].startswith(checkers)


def _plain_runs(
    circuit: qp.QNode, rows: AnyArray, params: Any, expand: Expand, traced: ClosedJaxpr
) -> Iterator[tuple[np.ndarray, Run]]:
    """Yield some rows with their runs: rows of the data if it is known, or else made-up ones."""
    if isinstance(rows, np.ndarray):
        samples = representative_rows(rows[:: 1 + rows.size // _SEARCHED_ENTRIES])
    else:
        row = _made_up(rows.shape[1:]) * (np.exp(1j) if jnp.iscomplexobj(rows) else 1)
        # A logarithm or a maximum can hide a change on some of these, but hardly on all.
        samples = [row, 1 + 2 * row, -row / np.linalg.norm(row)]
    stand_ins = jax.tree.map(stand_in, params)
    run = _run_on_stand_ins if is_traced(traced.consts) else _plain_run
    for place, row in enumerate(map(np.asarray, samples)):
        try:
            yield row, run(circuit, row, stand_ins, expand)
        except Exception as error:
            if not place and not _is_about_values(error):
                raise


@np.errstate(invalid="ignore")  # An infinite angle is reported later, with its row.
def _agree(traced: Run, plain: Run, has_digits: bool) -> bool:
    first, second = (np.concatenate([0.0, *run.values], axis=None) for run in (traced, plain))
    allowed = _RELATIVE_ERROR * (1 + abs(second))
    if float_dtype() == np.float32 and has_digits:
        first, allowed = first.astype(float_dtype(np.iscomplexobj(first))), _ANGLE_ERROR
    elif float_dtype() == np.float32:
        allowed = _ANGLE_ERROR + np.minimum(allowed, _LARGEST_ROUNDING)
    is_alike = traced.structure == plain.structure and first.shape == second.shape
    return is_alike and not (abs(first - second) > allowed).any()


def comparisons(
    circuit: qp.QNode, rows: AnyArray, params: Any, expand: Expand, run: Run, traced: ClosedJaxpr
) -> Iterator[tuple[Run, Run, bool]]:
    """Yield the traced and the plain run of each sample row, and whether they agree.

    `traced` maps a row to the `tracers` of the `run` that `expand` gave under the trace.
    """
    has_digits = isinstance(rows, np.ndarray) and rows.dtype != np.float32
    if found := list(_plain_runs(circuit, rows, params, expand, traced)):
        samples, plain_runs = zip(*found, strict=True)
        for ours, plain in zip(_filled_in(run, traced, np.array(samples)), plain_runs, strict=True):
            yield ours, plain, _agree(ours, plain, has_digits)


def is_repeatable(circuit: qp.QNode, rows: AnyArray, params: Any, traced: ClosedJaxpr) -> bool:
    """Tell whether two plain runs of one row give the same gates."""
    twice = (_plain_runs(circuit, rows, params, AS_WRITTEN, traced) for _ in range(2))
    return all(_agree(a, b, False) for (_, a), (_, b) in zip(*twice, strict=False))
