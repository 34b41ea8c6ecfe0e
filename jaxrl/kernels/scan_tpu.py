"""The reverse scan for TPUs. Rows lie along the lanes, and time runs down a tile."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxrl.kernels.mosaic_tpu import launch

_TIME_BLOCK, _ROW_BLOCK = 256, 128


def _kernel(keep: Any, add: Any, result: Any, carry: Any) -> None:
    @pl.when(pl.program_id(1) == 0)
    def clear() -> None:
        carry[...] = jnp.zeros(carry.shape, carry.dtype)

    def step(done: jax.Array, value: jax.Array) -> jax.Array:
        at = pl.ds(_TIME_BLOCK - 1 - done, 1)
        result[at, :] = value = add[at, :] + keep[at, :] * value
        return value

    carry[...] = jax.lax.fori_loop(0, _TIME_BLOCK, step, carry[...])


def scan(keep: jax.Array, add: jax.Array) -> jax.Array:
    rows, times = add.shape
    padding = ((0, -times % _TIME_BLOCK), (0, -rows % _ROW_BLOCK))
    operands = [jnp.pad(x.T, padding) for x in (keep, add)]
    tiles, columns = operands[0].shape[0] // _TIME_BLOCK, operands[0].shape[1] // _ROW_BLOCK
    spec = pl.BlockSpec((_TIME_BLOCK, _ROW_BLOCK), lambda column, done: (tiles - 1 - done, column))
    call = launch(
        _kernel,
        ("parallel", "arbitrary"),
        grid=(columns, tiles),
        in_specs=[spec, spec],
        out_specs=spec,
        out_shape=jax.ShapeDtypeStruct(operands[0].shape, jnp.float32),
        scratch_shapes=[pltpu.VMEM((1, _ROW_BLOCK), jnp.float32)],
        name="reverse_scan",
    )
    return call(*operands)[:times, :rows].T
