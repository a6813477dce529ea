"""Predict a gas turbine's energy yield for the next day, from a mostly unmeasured quantum kernel.

Each day brings 24 rows. The plots show each method's kernel error, and the error of a Gaussian
process on it, against the circuits spent.

    python examples/turbine.py --data gt_2012.csv

The data is that of Kaya, Tüfekci and Uzun (doi:10.24432/C5WC95, CC BY 4.0). Without `--data`,
scikit-learn's breast cancer measurements stand in, with the mean area as the target.
"""

import argparse
import warnings
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pennylane as qp

import qpca_jax as qj
from qpca_jax.plots import error_curves, kernel_heatmap

SENSORS = ["AT", "AP", "AH", "AFDP", "GTEP", "TIT", "TAT", "CDP"]
DAY, SHOTS = 24, 1024


def load(path=None):
    """Return 16 features, the eight sensors and then the previous hour's, and the target."""
    if path is None:
        from sklearn.datasets import load_breast_cancer

        table = load_breast_cancer().data
        return np.delete(table, 3, axis=1)[:, :16], table[:, 3]
    table = np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")
    sensors = np.column_stack([table[name] for name in SENSORS])
    return np.hstack([sensors[1:], sensors[:-1]]), table["TEY"][1:]


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


def sensor_kernel(X, n_wires, bandwidth, seed=0):
    """Return the exact kernel of four layers that take the eight sensors in turn."""
    angles = np.random.default_rng(seed).uniform(0, np.pi, (4, 2, n_wires))

    @qp.qnode(qp.device("lightning.qubit", wires=n_wires))
    def circuit(x):
        for layer, (turns, couplings) in enumerate(angles):
            for wire in range(n_wires):
                qp.Hadamard(wire)
                qp.RZ(x[(layer * n_wires + wire) % len(x)], wire)
                qp.RY(turns[wire], wire)
            for wire in range(n_wires):
                qp.CRZ(couplings[wire], [wire, (wire + 1) % n_wires])

    return np.asarray(qj.kernel_matrix(circuit, bandwidth * standardized(X[:, : len(SENSORS)])))


def predict(K, crossed, y):
    """Return a Gaussian process's mean, with the noise level of least leave-one-out error."""
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-10
    scores, noises = vectors.T @ (y - y.mean()), np.logspace(-6, 1, 15)
    inverses = 1 / (values.clip(0) + noises[:, None])
    left_out = (inverses * scores) @ vectors.T / (inverses @ vectors.T**2)
    best = inverses[(left_out**2).sum(1).argmin()]
    return y.mean() + crossed @ vectors[:, kept] @ (best * scores)[kept]


def days(n_rows):
    """Yield each day's rows, and whether to score it: the first half is for learning."""
    for start in range(0, n_rows, DAY):
        yield np.arange(start, min(start + DAY, n_rows)), start >= n_rows // 2


def rmse(errors):
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def forecast(stream, y):
    """Predict each day and then add it. Return the error, and the circuits spent on both."""
    errors, circuits = [], 0
    for rows, is_scored in days(len(y)):
        if is_scored:
            errors.append(predict(stream.matrix(), stream.cross(rows), y[: rows[0]]) - y[rows])
        report = stream.extend(rows)
        # The entries that cross measured are reused by extend, which does not count them again.
        circuits += len(rows) * (len(rows) - 1) // 2 + len(rows) * report.overlap + report.n_probes
    return rmse(errors), circuits


def nystroem(measured, y, circuits):
    """Return the error of Nystroem's method on as many early landmarks as the circuits buy."""
    counts = np.arange(len(y))
    m = counts[counts * len(y) - counts * (counts + 1) // 2 <= circuits].max()
    values, vectors = np.linalg.eigh(measured[:m, :m])
    # The most negative eigenvalue shows the size of those that are only noise.
    kept = values > max(-values[0], 1e-10)
    features = measured[:, :m] @ vectors[:, kept] / np.sqrt(values[kept])
    K = features @ features.T
    scored = (rows for rows, is_scored in days(len(y)) if is_scored)
    errors = [predict(K[: r[0], : r[0]], K[r, : r[0]], y[: r[0]]) - y[r] for r in scored]
    return rmse(errors)


def options(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a gas turbine file, such as gt_2012.csv")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the plots")
    parser.add_argument("--quick", action="store_true", help="fewer rows and settings")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    # Overlaps that are too small are part of what is plotted.
    warnings.simplefilter("ignore", qj.CompletionWarning)
    return args


def main():
    args = options(__doc__)
    n_rows, overlaps = (120, [12, 32]) if args.quick else (480, [12, 24, 48, 96])
    X, y = (array[:n_rows] for array in load(args.data))
    K = sensor_kernel(X, 4, bandwidth=0.3)
    measured = np.asarray(qj.add_shot_noise(K, SHOTS, key=0))
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    for method in ("maxdet", "landmarks", "states"):
        results = []
        for overlap in overlaps:
            stream = qj.KernelStream.replay(
                measured, shots=SHOTS, n_qubits=4, overlap=overlap, method=method
            )
            miss, circuits = forecast(stream, y)
            error = float(qj.completion_error(K, stream.matrix(), stream.mask()))
            results.append((circuits, error, miss))
            print(f"{method:9} {circuits:7,} circuits: kernel {error:.3f}, prediction {miss:.2f}")
        spent, errors, misses = zip(*results, strict=True)
        error_curves(spent, {method: errors}, ax=left)
        middle.plot(spent, misses, marker="o", markersize=3, label=method)
    middle.plot(spent, [nystroem(measured, y, c) for c in spent], "s-", ms=3, label="Nystroem")
    miss, circuits = forecast(qj.KernelStream.replay(measured, shots=SHOTS), y)
    print(f"all       {circuits:7,} circuits: prediction {miss:.2f}")
    middle.axhline(miss, color="gray", linestyle="--", label=f"all {circuits:,} measured")
    left.set(xlabel="circuits", title=f"Kernel, {SHOTS} shots")
    middle.set(xlabel="circuits", ylabel="root mean square error", title="Next-day prediction")
    middle.legend(fontsize="small")
    kernel_heatmap(stream.matrix(), stream.mask(), ax=right).set(title=f"Overlap {overlaps[-1]}")
    figure.savefig(args.out / "turbine.png", dpi=120)


if __name__ == "__main__":
    main()
