"""Turn the `kernel=` argument of a model, a stream or `train_kernel` into a `Kernel`."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from ..backends.tomography.protocol import Tomography
from ..backends.tomography.states import as_protocol
from ..circuits.fingerprint import plain_leaves
from .base import CircuitKernel, Kernel
from .fidelity import FidelityKernel
from .projected import ProjectedKernel
from .rows import is_states

KINDS: dict[str, type[CircuitKernel[Any]]] = {
    "fidelity": FidelityKernel,
    "projected": ProjectedKernel,
}


def as_kernel(
    kernel: Any,
    circuit: Any = None,
    params: Any = None,
    *,
    gamma: Any = None,
    jobs: Any = None,
    mitigate: bool = False,
    protocol: Any = None,
) -> Kernel[Any]:
    """Return the named or given kernel, on this circuit and with these options.

    An option that is left at its default keeps the kernel's own value, and one that the kernel
    does not have is ignored.
    """
    if isinstance(kernel, str) and kernel in KINDS:
        kernel = KINDS[kernel]()
    if isinstance(kernel, str) and kernel == "precomputed":
        raise ValueError(
            'For a matrix that you have already, pass kernel="precomputed" to scikit-learn\'s own '
            "SVC, SVR, OneClassSVM, KernelRidge or KernelPCA."
        )
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f'kernel must be "fidelity", "projected" or a qpca_jax.Kernel, not {kernel!r}.'
        )
    if not isinstance(kernel, CircuitKernel):
        return kernel
    own = kernel.circuit
    is_same = own is circuit or (is_states(own) and is_states(circuit))
    if not (circuit is None or own is None or is_same):
        raise ValueError("The kernel has a circuit of its own. Leave one of the two circuits out.")
    protocol = None if isinstance(protocol, str) and protocol == "pairs" else protocol
    given = {"circuit": circuit, "params": params, "gamma": gamma, "jobs": jobs}
    given |= {"mitigate": mitigate or None, "protocol": protocol}
    changes = {f.name: given[f.name] for f in fields(kernel) if given.get(f.name) is not None}
    return replace(kernel, **changes) if changes else kernel


def _own_options(kernel: Kernel[Any]) -> dict[str, str]:
    """Return a digest of the numbers and text in each field that a user's subclass has added."""
    if not isinstance(kernel, CircuitKernel):
        return {}  # Its fingerprint holds some of its entries.

    def digest(value: Any) -> str:
        plain = [
            v if isinstance(v, str) else (np.ravel(v) + 0.0).tolist() for v in plain_leaves(value)
        ]
        return hashlib.sha256(repr(plain).encode()).hexdigest()

    known = {f.name for kind in KINDS.values() if isinstance(kernel, kind) for f in fields(kind)}
    added = {f.name for f in fields(kernel)} - known - {f.name for f in fields(CircuitKernel)}
    return {name: digest(getattr(kernel, name)) for name in added}


def describe(kernel: Kernel[Any]) -> dict[str, Any]:
    """Return a kernel's kind and options as JSON settings, without its circuit and params."""
    kind = next((name for name in KINDS if KINDS[name] is type(kernel)), type(kernel).__name__)
    named = {"kind": kind} | ({"own": own} if (own := _own_options(kernel)) else {})
    if not isinstance(kernel, ProjectedKernel):
        return named
    options = {name: getattr(kernel, name) for name in ("gamma", "gamma_factor", "wires", "order")}
    protocol = as_protocol(kernel.protocol)
    tomography = asdict(protocol) if isinstance(protocol, Tomography) else None
    return {**named, **options, "protocol": tomography}


def as_described(settings: Mapping[str, Any], given: str | Kernel[Any] | None) -> Kernel[Any]:
    """Undo `describe`. A kernel of the user's own must be `given`, and any other must agree."""
    options = dict(settings)
    kind, own = options.pop("kind"), options.pop("own", {})
    if given is None and kind not in KINDS:
        raise ValueError(f"It was saved with a kernel of your own, a {kind}. Pass that as kernel=.")
    kernel = as_kernel(kind if given is None else given)
    if (found := describe(kernel)["kind"]) != kind:
        raise ValueError(
            f"It was saved with the kernel {kind!r}, not {found!r}. Leave kernel= out."
        )
    if changed := sorted(name for name, _ in own.items() - _own_options(kernel).items()):
        raise ValueError(f"It was saved with another {changed[0]} in its {kind}. Pass that one.")
    if not isinstance(kernel, ProjectedKernel) or not options:
        return kernel
    protocol = options.pop("protocol")
    saved = replace(kernel, **options, protocol=protocol and Tomography(**protocol))
    defaults = ProjectedKernel()
    for name in options:
        if getattr(kernel, name) not in (getattr(saved, name), getattr(defaults, name)):
            raise ValueError(f"It was saved with {name}={options[name]!r}. Leave kernel= out.")
    return saved
