"""Train a circuit's parameters and the bandwidth, so that the kernel suits some targets."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ...backends.base.states import PreparedStates
from ...backends.bind import bind
from ...backends.jobs.jobs import Jobs
from ...circuits.tapes import is_number_list, plain_params
from ...circuits.trace_check import allows_double
from ...runtime.arrays import AnyArray, inexact, is_traced
from ...runtime.checks import as_array, as_count, as_key, require_choice
from ...runtime.compiling import compiled
from ...runtime.display import progress_bar, show
from ...runtime.host import as_numpy_views, to_jax
from ...runtime.sharding import any_sharding
from ..base import CircuitKernel, Kernel
from ..choice import as_kernel
from ..matrices import as_positive
from ..rows import is_states
from .losses import Loss
from .stopping import EarlyStopping, in_batches, labelled_sets

if TYPE_CHECKING:
    import optax

# Amplitude updates and kernel entries that unoptimized code gets through in well under a second.
_SMALL_WORK = 2e7


class KernelFit(eqx.Module):
    """The result of `train_kernel`. Its kernel is that of `params` on the rows `bandwidth * X`.

    Attributes:
        params: the circuit's parameters, in the form in which they were given.
        history: the loss of each step's batch, before that step's update.
        bandwidth: the factor on the rows.
        validation_history: the loss on the validation rows before the first update and after each
            one, or None without such rows.
        best_step: how many updates led to `params` and `bandwidth`.

    Examples:
        >>> fit = qj.train_kernel(qj.feature_map(1), [[0.0], [1.0]], [0, 1], steps=3)
        >>> fit.history.shape, int(fit.best_step)
        ((3,), 3)
    """

    params: Any
    history: Float[Array, " steps"]
    bandwidth: Float[Array, ""] | float = 1.0
    validation_history: Float[Array, " steps+1"] | None = None
    best_step: Int[Array, ""] | None = None

    def __repr__(self) -> str:
        first, last = show(self.history[..., 0]), show(self.history[..., -1])
        text = f"{self.history.shape[-1]} steps, loss {first} -> {last}"
        if self.validation_history is not None and self.best_step is not None:
            best = show(self.validation_history.min(-1))
            text += f", validation loss {best} after step {show(self.best_step)}"
        return f"KernelFit({text}, bandwidth {show(to_jax(self.bandwidth))})"


def _trainable(params: Any) -> tuple[Any, Any]:
    """Split off the leaves to train: the floats, or if there are none, the arrays of integers."""
    is_list = partial(is_number_list, kinds=int | float)
    for kind in (jnp.inexact, jnp.integer):

        def is_trained(leaf: Any, kind: Any = kind) -> bool:
            is_numeric = eqx.is_array(leaf) or isinstance(leaf, float) or is_list(leaf)
            return is_numeric and jnp.issubdtype(as_array("params", leaf).dtype, kind)

        trained, fixed = eqx.partition(plain_params(params), is_trained, is_leaf=is_list)
        if jax.tree.leaves(trained):
            arrays = jax.tree.map(partial(as_array, "params"), trained, is_leaf=is_list)
            return jax.tree.map(lambda array: jnp.asarray(inexact(array)), arrays), fixed
    raise ValueError("params has nothing to train. Give floats or arrays, as in np.zeros(3).")


def _unknowns(params: Any, bandwidth: Any, train: str) -> tuple[Any, Callable[[Any], Any]]:
    """Return what the optimizer gets, and the function from that to (params, bandwidth)."""
    if train == "bandwidth":
        return jnp.log(bandwidth), lambda trained: (params, jnp.exp(trained))
    leaves, fixed = _trainable(params)
    if train == "params":
        return leaves, lambda trained: (eqx.combine(trained, fixed), bandwidth)
    start = {"params": leaves, "log_bandwidth": jnp.log(bandwidth)}
    return start, lambda t: (eqx.combine(t["params"], fixed), jnp.exp(t["log_bandwidth"]))


def _gram_function(kernel: Any, circuit: Any, params: Any) -> tuple[Callable[..., Any], Any, Any]:
    """Return `gram(rows, params=, jobs=, key=)`, and the circuit and params that it starts from."""
    if callable(kernel) and not isinstance(kernel, Kernel | type):
        return partial(kernel, circuit), circuit, params
    chosen = as_kernel(kernel, circuit, params)

    def gram(rows: AnyArray, params: Any, jobs: Any = None, key: Any = None) -> AnyArray:
        return as_kernel(chosen, None, params, jobs=jobs).matrix(rows, key=key)

    if not isinstance(chosen, CircuitKernel):
        if params is not None:
            raise ValueError("This kernel has no circuit, so only its bandwidth can be trained.")
        return gram, None, None
    if is_states(chosen.circuit):
        raise ValueError("The rows are states, so there is no circuit or bandwidth to train.")
    chosen.require_circuit()
    return gram, chosen.circuit, chosen.params


@any_sharding
def train_kernel(
    circuit: qp.QNode | None,
    X: Any,
    y: Any,
    *,
    params: Any = None,
    bandwidth: float = 1.0,
    train: str | None = None,
    kernel: str | Kernel[Any] | Callable[..., AnyArray] = "fidelity",
    loss: str | Callable[[AnyArray, AnyArray], AnyArray] = "centered_alignment",
    C: float = 1.0,
    epsilon: float = 0.1,
    ridge: float | None = None,
    balance: bool = False,
    task: str = "auto",
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 100,
    batch_size: int | None = 256,
    validation: float | tuple[Any, Any] | None = None,
    patience: int | None = None,
    progress: bool = False,
    jobs: Jobs | None = None,
    key: PRNGKeyArray | int = 0,
) -> KernelFit:
    """Minimize a loss of the kernel of `circuit(bandwidth * x, params)` with an optax optimizer.

    With shots, the gradient is measured by the parameter-shift rule.

    Args:
        circuit: a QNode that prepares the state of one row, or None if `kernel` has its own.
        X: the rows, not yet multiplied by the bandwidth.
        y: the class label or the regression target of each row.
        params: where the circuit's second argument starts. Its floats are trained, and integers
            and booleans beside them are left alone. If it has no floats, its integers are trained.
        bandwidth: a positive factor on the rows, or where that factor starts.
        train: `"params"`, `"bandwidth"` or `"both"`. The default is the params if there are any,
            and otherwise the bandwidth.
        kernel: `"fidelity"`, `"projected"`, a `Kernel`, or a function such as `kernel_matrix`.
        loss: `"centered_alignment"` or `"alignment"`, both negated; `"svm"`, the dual objective of
            a support vector machine; `"gp"`, the negative log marginal likelihood of a Gaussian
            process; `"ridge"`, the leave-one-out error of kernel ridge regression; or a function
            `loss(K, y)`.
        C: the penalty on errors for `"svm"`, as in `sklearn.svm.SVC`.
        epsilon: the error that `"svm"` ignores in a regression, as in `sklearn.svm.SVR`.
        ridge: what `"ridge"` and `"gp"` add to the kernel's diagonal. The default is 0.1 for
            `"ridge"`, and the likeliest noise variance for `"gp"`.
        balance: whether each class counts alike, whatever its size.
        task: `"classification"`, `"regression"` or `"auto"`, as in `target_alignment`.
        optimizer: an optax optimizer. The default is `optax.adam(0.05)`.
        steps: the most updates to make.
        batch_size: how many rows each step draws, or None for all.
        validation: a share of the rows to hold out, or a pair `(X, y)`. The loss is computed on
            those rows after each step, and the result is that of the step where it was lowest.
        patience: stop once the validation loss has not improved for this many steps. Without
            `validation` it watches the training loss, which is noisy if batches are drawn.
        progress: whether to show a progress bar.
        jobs: how circuits with shots are sent.
        key: seeds the batches, the held-out rows and a simulator's shot noise.

    Returns:
        The trained params and bandwidth, with the history of the loss.

    Raises:
        ValueError: there is nothing to train, `X` and `y` do not match, an option is not valid, or
            `patience` is used under `jit`.

    Examples:
        >>> @qp.qnode(qp.device("qpca.jax", wires=1))
        ... def circuit(x, scale):
        ...     qp.RY(scale * x[0], wires=0)
        >>> fit = qj.train_kernel(circuit, [[0], [1]], [0, 1], params=2.0, loss="alignment")
        >>> print(fit.params.round(1))
        3.1
    """
    import optax

    gram, circuit, params = _gram_function(kernel, circuit, params)
    train = ("bandwidth" if params is None else "params") if train is None else train
    require_choice("train", train, ("params", "bandwidth", "both"))
    steps, key = as_count("steps", steps), as_key(key)
    bandwidth = as_positive("bandwidth", bandwidth)
    task = "regression" if callable(loss) else task  # A loss of the user's needs no classes.
    sets, is_classes = labelled_sets(X, y, task, validation, key)
    if not callable(loss):
        ridge = None if ridge is None else as_positive("ridge", ridge)
        limits = as_positive("C", C), as_positive("epsilon", epsilon, or_zero=True)
        loss = Loss(loss, is_classes, bool(balance), *limits, ridge)
        sets = [(rows, loss.prepared(targets)) for rows, targets in sets]
    if train == "params" and (is_traced(bandwidth) or bandwidth != 1):
        sets = [(inexact(rows) * bandwidth, targets) for rows, targets in sets]
    rows, targets = sets[0]
    most = None if batch_size is None else as_count("batch_size", batch_size, least=2)
    size, stopping = min(most or len(rows), len(rows)), EarlyStopping(patience)
    method = optax.with_extra_args_support(optimizer or optax.adam(0.05))

    # Data in double precision keeps its digits, and only the results follow JAX's flag.
    is_double = rows.dtype in (np.float64, np.complex128, np.int64) and not is_traced(targets)
    is_double = is_double and circuit is not None and allows_double(circuit, rows, params)
    with jax.enable_x64() if is_double else nullcontext():
        trained, split = _unknowns(params, bandwidth, train)
        # Outside the compiled loop, a mistake in the circuit gets its plain error.
        example = None if circuit is None else bind(circuit, rows[:1], split(trained)[0])
        is_sampled = example is not None and not example.noise.is_exact

        def objective(trained: Any, noise: Any, rows: AnyArray, targets: AnyArray) -> AnyArray:
            params, bandwidth = split(trained)
            options = {"jobs": jobs, "key": noise} if is_sampled else {}
            scaled = rows if train == "params" else rows * bandwidth
            return loss(gram(scaled, params=params, **options), targets)

        def check(trained: Any, i: int, rows: AnyArray, targets: AnyArray) -> AnyArray:
            return objective(trained, jax.random.fold_in(key, steps + i), rows, targets)

        step, carry = partial(_step, objective, method, size, key), (trained, method.init(trained))
        held = in_batches(*sets[1], most) if sets[1:] else []
        data = [(rows, jnp.asarray(targets)) for rows, targets in (sets[0], *held)]
        if example is None or example.is_compilable:
            data = [(jnp.asarray(inexact(rows)), targets) for rows, targets in data]
            is_small = _is_small(example, steps, size)
            step = compiled(step, carry, 0, *data[0], is_small=is_small)
            check = compiled(check, trained, 0, *data[1], is_small=is_small) if held else check
        history = _run(step, check, carry, data, steps, stopping, progress)
    found = stopping.best, history, stopping.losses() if held else None, stopping.best_step
    trained, history, checks, best_step = to_jax(as_numpy_views(found))
    params, bandwidth = split(trained)
    return KernelFit(params, history, to_jax(bandwidth), checks, best_step)


def _step(
    objective: Callable[..., AnyArray],
    method: "optax.GradientTransformationExtraArgs",
    size: int,
    key: PRNGKeyArray,
    carry: Any,
    i: int,
    rows: AnyArray,
    targets: AnyArray,
) -> tuple[Any, AnyArray]:
    """Take the i-th step, on `size` random rows. `carry` is the unknowns and the method's state."""
    import optax

    (trained, state), (draw, noise) = carry, jax.random.split(jax.random.fold_in(key, i))
    if size < len(rows):
        chosen = jax.random.choice(draw, len(rows), (size,), replace=False)
        rows, targets = jnp.asarray(rows)[chosen], jnp.asarray(targets)[chosen]
    batch_loss = partial(objective, noise=noise, rows=rows, targets=targets)
    value, gradient = jax.value_and_grad(batch_loss)(trained)
    gradient = jax.tree.map(jnp.conj, gradient)
    extras = {"value": value, "grad": gradient, "value_fn": batch_loss}
    updates, state = method.update(gradient, state, trained, **extras)
    return (optax.apply_updates(trained, updates), state), value


def _is_small(example: PreparedStates | None, steps: int, n_rows: int) -> bool:
    """Tell whether all the steps take less time than optimizing their code would."""
    if example is None or is_traced(example):
        return False
    updates = len(example.circuits.operations(0)) * 2 ** (example.n_wires << example.is_mixed)
    return steps * n_rows * (n_rows + updates) < _SMALL_WORK


def _run(
    step: Callable[..., Any],
    check: Callable[..., AnyArray],
    carry: Any,
    data: Sequence[tuple[AnyArray, AnyArray]],
    steps: int,
    stopping: EarlyStopping,
    progress: bool,
) -> AnyArray:
    """Train on `data[0]`, show `stopping` the loss on the other batches, and return the history."""
    history, held = [], data[1:]

    def validate(i: int) -> None:
        losses = [check(carry[0], i * len(held) + j, *batch) for j, batch in enumerate(held)]
        stopping.observe(sum(as_numpy_views(losses)) / len(held), carry[0])

    if held:
        validate(0)
    with progress_bar(steps, "train_kernel", progress) as bar:
        for i in range(steps):
            before = carry[0]
            carry, value = step(carry, i, *data[0])
            history.append(value)
            if held:
                validate(i + 1)
            elif stopping.patience:
                stopping.observe(value, before)
            else:
                stopping.best, stopping.best_step = carry[0], i + 1
            if progress and not is_traced(value):
                bar.set_postfix(loss=float(value), refresh=False)
            bar.update()
            if stopping.is_over:
                break
    return jnp.stack(history) if is_traced(history) else np.array(history)
