"""Causal attention over a pack: prefixes, each followed by the rows that share it, end to end.

Sizes: Z shards, T tokens, H key-value heads, G query heads for each of them, D features.
"""

import functools
import importlib
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from jaxrl.kernels.by_shard import by_shard

NO_WINDOW = 2**30


@flax.struct.dataclass
class Segments:
    """Where each token's context lies. A prefix is a segment, and so is each row.

    Token i sees j <= i if j >= start[i], or if shared_start[i] <= j < shared_end[i].

    Attributes:
        start: i32[Z, T], where the token's own segment begins. Padding is a segment a token.
        shared_start: i32[Z, T], where its prefix begins. For the others, `start`.
        shared_end: i32[Z, T], where its prefix ends. For the others, `start`.
        longest_prefix: No prefix is longer.
        longest_row: No row is longer.
    """

    start: Any
    shared_start: Any
    shared_end: Any
    longest_prefix: int = flax.struct.field(pytree_node=False)
    longest_row: int = flax.struct.field(pytree_node=False)

    @property
    def positions(self) -> jax.Array:
        """How many tokens each one has before it in its context."""
        return jnp.arange(self.start.shape[-1]) - self.start + self.shared_end - self.shared_start

    def sees(self, i: jax.Array, j: jax.Array, window: Any = NO_WINDOW) -> jax.Array:
        """For one shard, whether tokens `i` see tokens `j`. The two broadcast."""
        shared = (self.shared_start[i] <= j) & (j < self.shared_end[i])
        near = self.positions[i] - self.positions[j] < window
        return (j <= i) & (shared | (j >= self.start[i])) & near


def packed_attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    segments: Segments,
    window: Any,
    *,
    windows: tuple[int, ...] = (0,),
    softcap: float = 0.0,
    dtype: Any = jnp.float32,
    implementation: str = "xla",
) -> jax.Array:
    """From query f32[Z, T, H, G, D], already scaled, and key and value f32[Z, T, H, D].

    `window` is how many positions a token sees, itself included, or NO_WINDOW. It may be traced,
    and `windows` lists the values that it can have, with 0 for NO_WINDOW.
    """
    backend = importlib.import_module(f"jaxrl.kernels.packed_{implementation}")
    attend = functools.partial(backend.attend, windows=windows, softcap=softcap, dtype=dtype)
    return by_shard(
        lambda query, key, value, others: attend(query, key, value, *others),
        (query, key, value),
        (segments, jnp.broadcast_to(window, len(query))),
    )
