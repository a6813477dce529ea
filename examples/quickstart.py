"""Quantum PCA and a quantum kernel on scikit-learn's handwritten digits."""

import time

import jax
import numpy as np
import pennylane as qp
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.svm import SVC

import qpca_jax as qj

jax.config.update("jax_enable_x64", True)
X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)

# 1. Quantum PCA: each image becomes a state, and rho is their average.
ensemble = qj.Ensemble.from_data(X_train, encoding="covariance")
pcs = qj.principal_components(ensemble, 10)
print(f"Quantum PCA of {len(X_train)} images, each 64 pixels in {ensemble.n_qubits} qubits")
print("  eigenvalues of rho:             ", np.round(np.array(pcs.values[:5]), 5))
print("  classical PCA's variance shares:", PCA(5).fit(X_train).explained_variance_ratio_.round(5))

print("\nCan the uncentered rho, which a device prepares, stand in for the covariance Q?")
print(qj.centering_report(qj.Ensemble.from_data(X_train), 5))


# 2. A quantum kernel: an ordinary QNode, written for one row.
@qp.qnode(qp.device("lightning.qubit", wires=10))
def circuit(x):
    qp.IQPEmbedding(x, wires=range(10), n_repeats=2)
    return qp.state()


train, test = ((images - X_train.mean(0)) @ np.array(pcs.vectors).T for images in (X_train, X_test))
print(f"\nA quantum kernel on 10 qubits, {len(train)} x {len(train)}. The angles' scale matters:")
scores = {}
for scale in (0.03, 0.01, 0.003):
    start = time.perf_counter()
    K = qj.kernel_matrix(circuit, scale * train)
    seconds = time.perf_counter() - start
    model = SVC(kernel="precomputed", C=10)
    scores[scale] = cross_val_score(model, np.array(K), y_train).mean()
    print(f"  scale {scale:<5}: {seconds:.2f} s, cross-validated accuracy {scores[scale]:.1%}")

scale = max(scores, key=scores.get)
model.fit(qj.kernel_matrix(circuit, scale * train), y_train)
quantum = model.score(qj.kernel_matrix(circuit, scale * test, scale * train), y_test)
print(f"Test accuracy of an SVM with the best of them: {quantum:.1%}")
classical = SVC(C=10).fit(train, y_train).score(test, y_test)
print(f"With a classical RBF kernel instead:           {classical:.1%}")
