"""The reverse scan y[t] = add[t] + keep[t] * y[t + 1], under returns, GAE and traces."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxrl.runtime.mesh import ROWS, fitted

_TIME_BLOCK, _ROW_BLOCK = 256, 128


def reverse_scan(keep: jax.Array, add: jax.Array, implementation: str = "xla") -> jax.Array:
    """Scans f32[N, T] from the right, starting at 0. Keep 1 and add 0 to pass over a position."""
    chex.assert_rank(add, 2)
    chex.assert_equal_shape([keep, add])
    if implementation == "xla":
        return _twin(keep, add)
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1:
        return _pallas(keep, add)
    rows = fitted(mesh, add.shape, [ROWS])
    return jax.shard_map(_pallas, in_specs=rows, out_specs=rows, check_vma=False)(keep, add)


def following(x: jax.Array) -> jax.Array:
    """x[:, t + 1], and 0 at the last position."""
    return jnp.pad(x[:, 1:], ((0, 0), (0, 1)))


def _twin(keep: jax.Array, add: jax.Array) -> jax.Array:
    def compose(later: Any, earlier: Any) -> Any:
        return earlier[0] * later[0], earlier[1] + earlier[0] * later[1]

    return jax.lax.associative_scan(compose, (keep, add), reverse=True, axis=1)[1]


def _kernel(keep: Any, add: Any, result: Any, carry: Any) -> None:
    @pl.when(pl.program_id(1) == 0)
    def clear() -> None:
        carry[...] = jnp.zeros(carry.shape, carry.dtype)

    def step(done: jax.Array, value: jax.Array) -> jax.Array:
        at = pl.ds(_TIME_BLOCK - 1 - done, 1)
        result[at, :] = value = add[at, :] + keep[at, :] * value
        return value

    carry[...] = jax.lax.fori_loop(0, _TIME_BLOCK, step, carry[...])


@jax.custom_vjp
def _pallas(keep: jax.Array, add: jax.Array) -> jax.Array:
    """For TPUs, and interpreted elsewhere. Rows lie along the lanes, and time runs down a tile."""
    rows, times = add.shape
    padding = ((0, -times % _TIME_BLOCK), (0, -rows % _ROW_BLOCK))
    operands = [jnp.pad(x.T, padding) for x in (keep, add)]
    tiles, columns = operands[0].shape[0] // _TIME_BLOCK, operands[0].shape[1] // _ROW_BLOCK
    spec = pl.BlockSpec((_TIME_BLOCK, _ROW_BLOCK), lambda column, done: (tiles - 1 - done, column))
    call = functools.partial(
        pl.pallas_call,
        _kernel,
        grid=(columns, tiles),
        in_specs=[spec, spec],
        out_specs=spec,
        out_shape=jax.ShapeDtypeStruct(operands[0].shape, jnp.float32),
        scratch_shapes=[pltpu.VMEM((1, _ROW_BLOCK), jnp.float32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        name="reverse_scan",
    )
    result = jax.lax.platform_dependent(*operands, tpu=call(), default=call(interpret=True))
    return result[:times, :rows].T


def _forward(keep: jax.Array, add: jax.Array) -> tuple[jax.Array, Any]:
    result = _pallas(keep, add)
    return result, (keep, result)


def _backward(saved: Any, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradient flows the other way in time, which is the same scan on mirrored rows."""
    keep, result = saved
    by_add = _pallas(following(keep[:, ::-1]), cotangent[:, ::-1])[:, ::-1]
    return by_add * following(result), by_add


_pallas.defvjp(_forward, _backward)
