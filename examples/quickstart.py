"""Quantum PCA and a quantum kernel on scikit-learn's handwritten digits."""

import time

import jax
import numpy as np
import pennylane as qp
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import qpca_jax as qj

jax.config.update("jax_enable_x64", True)
X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)

# 1. Quantum PCA: each image becomes a state, and rho is their average.
ensemble = qj.Ensemble.from_data(X_train, encoding="covariance")
pcs = qj.principal_components(ensemble, 10)
print(f"Quantum PCA of {len(X_train)} images, each 64 pixels in {ensemble.n_qubits} qubits")
print("  eigenvalues of rho:          ", np.round(np.array(pcs.values[:5]), 5))
print("  classical PCA's variance shares:", PCA(5).fit(X_train).explained_variance_ratio_.round(5))

print("\nCan the uncentered rho, which a device prepares, stand in for the covariance Q?")
print(qj.centering_report(qj.Ensemble.from_data(X_train), 5))


# 2. A quantum kernel: an ordinary QNode, written for one row.
@qp.qnode(qp.device("lightning.qubit", wires=10))
def circuit(x):
    qp.IQPEmbedding(x, wires=range(10), n_repeats=2)
    return qp.state()


def features(images):
    """The scale of the angles decides how well a quantum kernel works."""
    return 0.015 * (images - X_train.mean(0)) @ np.array(pcs.vectors).T


start = time.perf_counter()
K = qj.kernel_matrix(circuit, features(X_train))
seconds = time.perf_counter() - start
K_test = qj.kernel_matrix(circuit, features(X_test), features(X_train))
quantum = SVC(kernel="precomputed").fit(K, y_train).score(K_test, y_test)
classical = SVC().fit(features(X_train), y_train).score(features(X_test), y_test)
print(f"\nA {len(K)} x {len(K)} quantum kernel on 10 qubits took {seconds:.2f} s")
print(f"  test accuracy of an SVM with it:    {quantum:.1%}")
print(f"  with a classical RBF kernel instead: {classical:.1%}")
