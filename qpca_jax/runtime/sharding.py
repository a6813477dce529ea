"""Keep per-row work on the device that holds the row."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec, reshard, use_abstract_mesh

from .arrays import is_traced


def _sharding(leaf: Any) -> NamedSharding | None:
    """Return a leaf's sharding if it is on a mesh."""
    if not isinstance(leaf, jax.Array):
        return None
    sharding = jax.typeof(leaf).sharding if is_traced(leaf) else leaf.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty:
        return None
    return None if sharding.mesh.manual_axes else sharding


def _meshes(tree: Any) -> Iterator[Any]:
    return (s.mesh for s in map(_sharding, jax.tree.leaves(tree)) if s is not None)


def mesh_of(*trees: Any) -> Any:
    """Return the mesh of several devices that some leaf is spread over, or None."""
    return next((mesh for mesh in _meshes(trees) if mesh.size > 1), None)


def n_shards(*trees: Any) -> int:
    """Return how many devices share the arrays."""
    mesh = mesh_of(trees)
    return 1 if mesh is None else mesh.size


def map_shards(function: Callable[[Any, Any], Any], rows: Any, shared: Any) -> Any:
    """Call `function(rows, shared)` on each device's own rows and stack the results."""
    mesh = mesh_of(rows)
    if mesh is None:
        return function(rows, shared)
    n = len(jax.tree.leaves(rows)[0])
    if spare := -n % mesh.size:
        rows = jax.tree.map(lambda r: jnp.concatenate([r, r[:1].repeat(spare, 0)]), rows)
    split = PartitionSpec(mesh.axis_names)
    specs = (split, PartitionSpec())
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return mapped(rows, shared)[:n]


def _retyped(mesh: Any, axis_type: AxisType) -> Any:
    return mesh.update(axis_types=(axis_type,) * len(mesh.axis_names))


def _move(leaf: Any, axis_type: AxisType, spec_of: Callable[[Any], PartitionSpec]) -> Any:
    """Put a sharded leaf on the same devices, with the other type of mesh axes."""
    if (sharding := _sharding(leaf)) is None:
        return leaf
    if is_traced(leaf):
        return reshard(leaf, spec_of(leaf) if axis_type == AxisType.Explicit else PartitionSpec())
    return jax.device_put(leaf, NamedSharding(_retyped(sharding.mesh, axis_type), spec_of(leaf)))


def any_sharding[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Let a function take explicitly sharded arrays, by leaving its inside to the compiler.

    Results with as many rows as a sharded argument are sharded like it; others are replicated.
    """

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        mesh = next(_meshes((args, kwargs)), jax.sharding.get_abstract_mesh()).abstract_mesh
        if AxisType.Explicit not in (mesh.axis_types or ()):
            return function(*args, **kwargs)
        shardings = [(leaf, _sharding(leaf)) for leaf in jax.tree.leaves((args, kwargs))]
        row_axes = {a.shape[:1]: s.spec[:1] for a, s in shardings if s and any(s.spec[:1])}

        def by_rows(leaf: Any) -> PartitionSpec:
            return PartitionSpec(*row_axes.get(leaf.shape[:1], ()))

        with use_abstract_mesh(_retyped(mesh, AxisType.Auto)):
            args, kwargs = jax.tree.map(lambda a: _move(a, AxisType.Auto, by_rows), (args, kwargs))
            result = function(*args, **kwargs)
        with use_abstract_mesh(mesh):
            return jax.tree.map(lambda a: _move(a, AxisType.Explicit, by_rows), result)

    return wrapped
