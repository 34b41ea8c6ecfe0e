"""The reverse scan for Hopper GPUs. Each thread takes a row, while copies run ahead of it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu

from jaxrl.kernels.mosaic_gpu import launch

plgpu: Any = mosaic_gpu  # Its names differ from one version of jax to the next.

_TIME_BLOCK, _ROW_BLOCK = 32, 128


def _kernel(column: jax.Array, keep: Any, add: Any, result: Any) -> None:
    last, rows = add.shape[0] // _TIME_BLOCK - 1, pl.ds(column * _ROW_BLOCK, _ROW_BLOCK)

    def tile(indices: tuple[jax.Array], keep: Any, add: Any, later: jax.Array) -> jax.Array:
        def step(done: jax.Array, value: jax.Array) -> jax.Array:
            at = _TIME_BLOCK - 1 - done
            value = add[at] + keep[at] * value
            # Neighbouring threads write neighbouring numbers, so these need no staging.
            result[(last - indices[0]) * _TIME_BLOCK + at, rows] = value
            return value

        earliest = jax.lax.fori_loop(0, _TIME_BLOCK, step, later)
        plgpu.commit_smem()  # Or the next copy into this tile could overtake these reads.
        return earliest

    spec = plgpu.BlockSpec((_TIME_BLOCK, _ROW_BLOCK), lambda done: (last - done, column))
    plgpu.emit_pipeline(
        tile,
        grid=(last + 1,),
        in_specs=[spec, spec],
        max_concurrent_steps=2,
        init_carry=jnp.zeros(_ROW_BLOCK, jnp.float32),
    )(keep, add)


def scan(keep: jax.Array, add: jax.Array) -> jax.Array:
    rows, times = add.shape
    padding = ((0, -times % _TIME_BLOCK), (0, -rows % _ROW_BLOCK))
    operands = [jnp.pad(x.T, padding) for x in (keep, add)]
    output = jax.ShapeDtypeStruct(operands[0].shape, jnp.float32)
    call = launch(_kernel, output, (output.shape[1] // _ROW_BLOCK,), "reverse_scan")
    return call(*operands)[:times, :rows].T
