"""Differentiable quantum PCA and quantum kernels for PennyLane and JAX."""

from . import datasets, plots
from .circuits.routes import SlowCircuitWarning, states
from .circuits.sampling.jobs import BudgetError, Cost, Jobs
from .kernels.alignment import target_alignment
from .kernels.fidelity import kernel_matrix
from .kernels.projected import projected_kernel_matrix
from .kernels.training import KernelFit, train_kernel
from .pca.averaging import ensemble_average
from .pca.centering import CenteringReport, centering_report
from .pca.components import Components, principal_components
from .pca.ensemble import Ensemble
from .pca.phase_estimation import PhaseEstimate, phase_estimation
from .pca.variational.fit import VariationalFit
from .pca.variational.layer import VariationalDiagonalizer
from .pca.variational.scores import Scores
from .pca.variational.solver import ConvergenceWarning, diagonalize

__all__ = [
    "BudgetError",
    "CenteringReport",
    "Components",
    "ConvergenceWarning",
    "Cost",
    "Ensemble",
    "Jobs",
    "KernelFit",
    "PhaseEstimate",
    "Scores",
    "SlowCircuitWarning",
    "VariationalDiagonalizer",
    "VariationalFit",
    "centering_report",
    "datasets",
    "diagonalize",
    "ensemble_average",
    "kernel_matrix",
    "phase_estimation",
    "plots",
    "principal_components",
    "projected_kernel_matrix",
    "states",
    "target_alignment",
    "train_kernel",
]
