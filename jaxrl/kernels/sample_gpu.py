"""The sampling kernel for Hopper GPUs. Logits never leave the registers."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from jaxrl.kernels.head_gpu import Tile, over_tiles, plgpu
from jaxrl.kernels.sample_tiles import Summary, Tiling
from jaxrl.kernels.softmax_tiles import Head, pad_rows

LARGEST_TILE = 128
_ROWS = 64


def summarize(
    hidden: jax.Array,
    table: jax.Array,
    noise: jax.Array,
    early: jax.Array,
    first: jax.Array,
    head: Head,
    tiling: Tiling,
) -> jax.Array:
    """Returns [pieces * fields, tiles, N], from noise[N, block] that starts at token first[0]."""

    def finish(tile: Tile, noise: Any, early: Any, first: Any, output: Any) -> None:
        start = jax.lax.rem(tile.number, noise.shape[1] // tiling.size) * tiling.size
        part = noise.at[tile.rows, pl.ds(start, tiling.size)]
        drawn = plgpu.load(part, layout=plgpu.Layout.WGMMA, optimized=False)
        fields = tiling.summarize(
            tile.logits, drawn, tile.read(early), tile.columns, tile.number, first[0], axis=1
        )
        tile.write(output, fields)

    padded, *others = (pad_rows(x, _ROWS) for x in (hidden, noise, early))
    fields = tiling.pieces * len(Summary._fields)
    output = jax.ShapeDtypeStruct((fields, tiling.tiles, len(padded)), jnp.float32)
    shape = _ROWS, tiling.size
    found = over_tiles(
        finish, padded, table, [*others, first], output, head, shape, "sample_tokens"
    )
    return found[..., : len(hidden)]
