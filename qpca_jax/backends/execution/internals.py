"""The private attributes of PennyLane's simulators and of the plugins that we depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pennylane.devices import DefaultMixed, DefaultQubit
from pennylane.wires import Wires
from pennylane_lightning.lightning_qubit import LightningQubit

from ..statevector.plugin import JaxDevice

# What a simulator would draw its noise from in place of its `_rng`.
_NOISE_SOURCES = {
    DefaultQubit: ("_prng_seed", "_prng_key"),
    DefaultMixed: ("_prng_key",),
    LightningQubit: ("_statevector",),
    JaxDevice: ("_prng_seed",),
}


@contextmanager
def _replaced(target: Any, values: dict[str, Any]) -> Iterator[None]:
    originals = {name: getattr(target, name) for name in values}
    vars(target).update(values)
    try:
        yield
    finally:
        vars(target).update(originals)


def jax_key_of(simulator: Any) -> Any:
    """Return the JAX key that a simulator was seeded with, or None."""
    if isinstance(simulator, DefaultQubit | JaxDevice):
        return simulator._prng_seed
    return simulator._prng_key if isinstance(simulator, DefaultMixed) else None


def drawing_from(simulator: Any, rng: np.random.Generator) -> Any:
    """Return a context in which a simulator takes its shot noise from `rng`."""
    others = (n for kind, ns in _NOISE_SOURCES.items() if isinstance(simulator, kind) for n in ns)
    return _replaced(simulator, {"_rng": rng, **dict.fromkeys(others)})


def widened(simulator: Any, wires: Wires) -> Any:
    """Return a context in which a simulator has these wires."""
    return _replaced(simulator, {"_wires": wires})


def lightning_attributes(device: LightningQubit) -> dict[str, Any]:
    """Return them without its C++ vector, which cannot be copied and is made again when needed."""
    return vars(device) | dict.fromkeys(_NOISE_SOURCES[LightningQubit])


def tensor_options(device: Any) -> tuple[int | None, float | None]:
    """Return the `max_bond_dim` and the `cutoff` of a `default.tensor` device."""
    return device._max_bond_dim, device._cutoff


def qiskit_options(device: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords of a `qiskit.remote` device, for the Sampler and the transpiler."""
    return device._kwargs, device._transpile_args


class BraketParts(NamedTuple):
    """What a Braket device of PennyLane holds: the SDK's device, and how to run on it."""

    machine: Any
    noise_model: Any
    verbatim: bool
    run_options: dict[str, Any]


def braket_parts(device: Any) -> BraketParts:
    return BraketParts(device._device, device._noise_model, device._verbatim, device._run_kwargs)


def braket_waiting(device: Any) -> tuple[Any, float]:
    """Return where a `braket.aws.qubit` device has results put, and how long it waits for them."""
    return device._s3_folder, device._poll_timeout_seconds
