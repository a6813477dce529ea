"""Keep per-row work on the device that holds the row."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.core
from jax.sharding import NamedSharding, PartitionSpec


def mesh_of(*trees: Any) -> Any:
    """Return the mesh of several devices that some leaf is spread over, or None."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, jax.Array):
            traced = isinstance(leaf, jax.core.Tracer)
            sharding = jax.typeof(leaf).sharding if traced else leaf.sharding
            if isinstance(sharding, NamedSharding):
                mesh = sharding.mesh
                if not mesh.empty and mesh.size > 1 and not mesh.manual_axes:
                    return mesh
    return None


def n_shards(*trees: Any) -> int:
    """Return how many devices share the arrays."""
    mesh = mesh_of(trees)
    return 1 if mesh is None else math.prod(mesh.axis_sizes)


def map_shards(function: Callable[[Any, Any], Any], rows: Any, shared: Any) -> Any:
    """Call `function(rows, shared)` on each device's own rows and stack the results."""
    mesh = mesh_of(rows)
    if mesh is None:
        return function(rows, shared)
    split = PartitionSpec(mesh.axis_names)
    specs = (split, PartitionSpec())
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return mapped(rows, shared)
