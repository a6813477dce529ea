"""Differentiable quantum PCA and quantum kernels for PennyLane and JAX."""

from .circuits.routes import SlowCircuitWarning, states
from .kernels.alignment import target_alignment
from .kernels.fidelity import kernel_matrix
from .kernels.projected import projected_kernel_matrix
from .kernels.training import KernelFit, train_kernel
from .pca.centering import CenteringReport, centering_report
from .pca.components import Components, principal_components
from .pca.ensemble import Ensemble

__all__ = [
    "CenteringReport",
    "Components",
    "Ensemble",
    "KernelFit",
    "SlowCircuitWarning",
    "centering_report",
    "kernel_matrix",
    "principal_components",
    "projected_kernel_matrix",
    "states",
    "target_alignment",
    "train_kernel",
]
