"""From circuits to states and kernels, on each route, beside PennyLane's own way."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp

import qpca_jax as qj
from benchmarks.survey.inputs import circuit, gates, gradient, gram, mapped


def gaussian(features):
    xp = jnp if isinstance(features, jax.Array) else np
    sizes = (features**2).sum(1)
    return xp.exp(features @ features.T - sizes / 2 - sizes[:, None] / 2)


def bloch_vectors(states):
    columns = []
    for wire in range(states.shape[1].bit_length() - 1):
        zero, one = states.reshape(len(states), 2**wire, 2, -1).transpose(2, 0, 1, 3)
        coherence = 2 * (zero.conj() * one).sum((1, 2))
        columns += [coherence.real, coherence.imag, 2 * (zero.conj() * zero).real.sum((1, 2)) - 1]
    return (jnp if isinstance(states, jax.Array) else np).stack(columns, 1)


def exact(d):
    finishes = {
        qj.states: lambda states: states,
        qj.kernel_matrix: gram,
        qj.projected_kernel_matrix: lambda states: gaussian(bloch_vectors(states)),
    }
    for function, finish in finishes.items():
        name, args = function.__name__, (d.X, d.p)

        def ours(route, function=function):
            return lambda X, p: function(route, X, params=p)

        def peer(make=mapped, finish=finish):
            states = make("default.qubit", d.w)
            return lambda X, p: finish(states(X, p))

        yield name, partial(ours(d.lightning), *args), "broadcast", partial(peer(circuit), *args)
        for mode, transform in (("jit", jax.jit), ("grad", gradient)):
            for route in ("lightning", "jax"):
                calls = (partial(transform(f), *args) for f in (ours(getattr(d, route)), peer()))
                yield f"{name}, {route}, {mode}", next(calls), "jit(vmap)", next(calls)


def other_routes(d):
    w = min(d.w, 4)
    args, mixed = (d.X[:, :w], d.p[:, :w]), circuit("default.mixed", w)

    def ours():
        return lambda X, p: qj.kernel_matrix(mixed, X, params=p)

    def peer(make=mapped):
        def kernel(X, p):
            flat = make("default.mixed", w)(X, p).reshape(len(X), -1)
            return (flat @ flat.conj().T).real

        return kernel

    name = "kernel_matrix, default.mixed"
    yield name, partial(ours(), *args), "broadcast", partial(peer(circuit), *args)
    for mode, transform in (("jit", jax.jit), ("grad", gradient)):
        calls = (partial(transform(f), *args) for f in (ours(), peer()))
        yield f"{name}, {mode}", next(calls), "jit(vmap)", next(calls)

    slow = qp.QNode(lambda x, p: d.lightning.func(np.sin(x), p), d.lightning.device)
    rows = d.X[: max(10, d.n // 10)]
    call = partial(qj.states, slow, rows, params=d.p)
    yield "states, untraceable", call, "loop", lambda: [slow(x, d.p) for x in rows]


def with_shots(d):
    """The rows are 3, 6 and 19 for a kernel, which is ten times the pairs, on at most 3 qubits."""
    w = min(d.w, 3)
    device = qp.device("lightning.qubit", wires=w, seed=0)
    X, p = d.X[: max(3, int((d.n / 5) ** 0.5) - (d.n > 200)), :w], d.p[:1, :w]
    ours, key = qp.QNode(gates, device, shots=1000), jax.random.key(0)

    @qp.qnode(device, shots=1000)
    def overlap(x, y, p):
        gates(x, p)
        qp.adjoint(gates, lazy=False)(y, p)
        return qp.probs()

    @qp.qnode(device, shots=1000)
    def paulis(x):
        gates(x, p)
        return [qp.expval(pauli(i)) for pauli in (qp.X, qp.Y, qp.Z) for i in range(w)]

    def peer(p):
        return qp.kernels.square_kernel_matrix(X, lambda x, y: overlap(x, y, p)[0], True)

    def kernel(p, key=None):
        return qj.kernel_matrix(ours, X, params=p, key=key)

    name, trainable = "kernel_matrix, shots", qp.numpy.array(p)
    yield name, partial(kernel, p), "qp.kernels", partial(peer, p)
    yield f"{name}, jit", partial(jax.jit(kernel), p, key), "qp.kernels", partial(peer, p)
    slopes = partial(gradient(lambda key, p: kernel(p, key)), key, p)
    yield f"{name}, grad", slopes, "qp.kernels", lambda: qp.grad(lambda p: peer(p).sum())(trainable)
    projected = partial(qj.projected_kernel_matrix, ours, X, params=p)
    loop = "loop", lambda: gaussian(np.array([paulis(x) for x in X]))
    yield "projected_kernel_matrix, shots", projected, *loop

    @qp.qnode(d.lightning.device)
    def prepared(state):
        qp.StatePrep(state, range(d.w))
        return qp.probs()

    def drawn():
        counts = np.random.default_rng(0).multinomial(1000, np.full(d.n, 1 / d.n))
        runs = zip(d.S, counts.tolist(), strict=True)
        return sum(n * qp.set_shots(prepared, n)(state) for state, n in runs if n) / 1000

    probabilities = qp.QNode(lambda: qp.probs(), d.lightning.device, shots=1000)
    yield "ensemble_average, shots", qj.ensemble_average(probabilities, d.ensemble), "loop", drawn
