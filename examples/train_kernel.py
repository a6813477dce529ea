"""Train a quantum kernel on the breast cancer data, in a plain optax loop."""

import jax
import numpy as np
import optax
import pennylane as qp
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qpca_jax as qj

import figures

args = figures.parser(__doc__).parse_args()
X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0, stratify=y)
scaler = StandardScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)


@qp.qnode(qp.device("qpca.jax", wires=6))
def circuit(x, params):
    for angles, weights in zip((params["scale"] * x).reshape(5, 6), params["weights"], strict=True):
        qp.BasicEntanglerLayers(weights, wires=range(6))
        qp.AngleEmbedding(angles, wires=range(6), rotation="Y")
    return qp.state()


def accuracy(params):
    model = SVC(kernel="precomputed").fit(
        qj.kernel_matrix(circuit, X_train, params=params), y_train
    )
    return model.score(qj.kernel_matrix(circuit, X_test, X_train, params=params), y_test)


def loss(params):
    K = qj.kernel_matrix(circuit, X_train, params=params)
    return -qj.target_alignment(K, y_train, centered=True)


optimizer = optax.adam(0.03)


@jax.jit
def step(params, state):
    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


params = {"scale": np.ones(30), "weights": np.random.default_rng(0).normal(size=(5, 1, 6))}
before, state, history = accuracy(params), optimizer.init(params), []
for _ in range(150):
    params, state, value = step(params, state)
    history.append(value)
print(f"centered alignment: {-history[0]:.3f} before, {-history[-1]:.3f} after")
print(f"held-out accuracy:  {before:.1%} before, {accuracy(params):.1%} after")
print(f"RBF baseline:       {SVC().fit(X_train, y_train).score(X_test, y_test):.1%}")
figures.save(qj.plots.history(history).figure, args.out, "train_kernel.png")
