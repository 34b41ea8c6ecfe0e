"""The one (data, fsdp, tensor) mesh, and where each array lives on it."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxrl.errors import JaxrlError

AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")

# A parameter's path -> the axes of its last dimensions. Matrices are [out, in]. Optimizer state
# and the reference hold the same paths, so this one table places them too.
_RULES: tuple[tuple[str, tuple[str, ...]], ...] = (
    (r"(o_proj|down_proj)/weight$", ("fsdp", "tensor")),
    (r"(_proj|embed_tokens|lm_head)/weight$", ("tensor", "fsdp")),
)


def make_mesh(data: int = 1, fsdp: int = -1, tensor: int = 1) -> Mesh:
    """Arranges all devices. One size may be -1, to take the devices that remain."""
    sizes, devices = [data, fsdp, tensor], jax.device_count()
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = max(devices // -math.prod(sizes), 1)
    if min(sizes) < 1 or math.prod(sizes) != devices:
        raise JaxrlError(
            f"The mesh mesh.data={data} x mesh.fsdp={fsdp} x mesh.tensor={tensor} does not fit the "
            f"{devices} {jax.default_backend()} device(s) here. The sizes must multiply to "
            f"{devices}; one of them may be -1, to take what remains."
        )
    # Auto axes let pieces be written with no knowledge of sharding.
    return jax.make_mesh(sizes, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def row_shards(mesh: Mesh | AbstractMesh) -> int:
    """How many ways the rows of a batch are split."""
    return math.prod(mesh.shape[axis] for axis in ROWS)


def fitted(mesh: Mesh | AbstractMesh, shape: Sequence[int], axes: Sequence[Any]) -> PartitionSpec:
    """A spec from `axes` that leaves whole any dimension that its axes do not divide."""

    def fits(size: int, axis: Any) -> bool:
        names = (axis,) if isinstance(axis, str) else axis or ()
        return size % math.prod(mesh.shape[name] for name in names) == 0

    return PartitionSpec(*(a if fits(n, a) else None for n, a in zip(shape, axes, strict=False)))


def shardings(mesh: Mesh, tree: Any, *, fsdp: bool = True) -> Any:
    """The sharding of each leaf of parameters, optimizer state or a whole train state."""

    def place(path: Any, leaf: Any) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        for pattern, axes in _RULES:
            if re.search(pattern, name) and leaf.ndim >= len(axes):
                kept = [axis if fsdp or axis != "fsdp" else None for axis in axes]
                spec = fitted(mesh, leaf.shape, [None] * (leaf.ndim - len(axes)) + kept)
                return NamedSharding(mesh, spec)
        return NamedSharding(mesh, PartitionSpec())

    return jax.tree.map_with_path(place, tree)


def abstract(mesh: Mesh, tree: Any) -> Any:
    """The shape, type and sharding of each leaf, without the data."""
    return jax.tree.map(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        tree,
        shardings(mesh, tree),
    )


def shard_rows(mesh: Mesh, tree: Any) -> Any:
    """Puts host arrays on the mesh, split along their first dimension."""
    placed = jax.tree.map(lambda x: NamedSharding(mesh, fitted(mesh, np.shape(x), [ROWS])), tree)
    return jax.device_put(tree, placed)


def constrain(x: jax.Array, *axes: Any) -> jax.Array:
    """Under jit, asks for an intermediate value to be split along `axes` of the current mesh."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1:
        return x
    return jax.lax.with_sharding_constraint(x, fitted(mesh, x.shape, axes))
