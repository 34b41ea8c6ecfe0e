"""Decode attention over a paged cache, in which all queries of one owner read its pages once.

An owner is a row, with the query heads of its new token, or a prompt, with those of its whole
group. Sizes: Z shards, O owners, Q queries each, N pages, M pages an owner, H heads, D features.
"""

import functools
import importlib
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.kernels.by_shard import by_shard


class Extent(NamedTuple):
    """Which keys each owner has, and which of them a query sees.

    Attributes:
        table: i32[Z, O, M], its pages in order. No two owners share one. Entries past the length
            are 0 and mean nothing.
        length: i32[Z, O], its keys. It is 0 for an owner that is not in use.
        first: i32[Z, O, Q], the first key inside the query's window. It may be negative.
    """

    table: jax.Array
    length: jax.Array
    first: jax.Array


class Partial(NamedTuple):
    """Attention over some keys. Where there are none, `lse` is about MASKED and `output` finite.

    Attributes:
        output: f32[..., D], the weighted mean of their values.
        lse: f32[...], the log-sum-exp of their scores.
    """

    output: jax.Array
    lse: jax.Array

    def merged(self, other: "Partial") -> jax.Array:
        """The output of one softmax over the keys of both."""
        share = jax.nn.sigmoid(self.lse - other.lse)[..., None]
        return share * self.output + (1 - share) * other.output


def paged_attention(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    extent: Extent,
    softcap: float = 0.0,
    implementation: str = "xla",
) -> Partial:
    """From query f32[Z, O, H, Q, D], already scaled, and pools [Z, N, H, page, D].

    Products are in the dtype of the pools. Unused parts of them hold any finite values.
    """
    backend = importlib.import_module(f"jaxrl.kernels.paged_{implementation}")
    attend = functools.partial(backend.attend, softcap=softcap)
    return by_shard(attend, (query, keys, values), extent)


def write_pages(pool: jax.Array, new: jax.Array, places: jax.Array) -> jax.Array:
    """Puts new[Z, T, H, D] at `places` i32[Z, T], each page * size + offset, or -1 for nowhere."""

    def write(pool: jax.Array, new: jax.Array, places: jax.Array) -> jax.Array:
        pages, heads, size, features = pool.shape
        page, offset = jnp.divmod(jnp.where(places < 0, pages * size, places)[:, None], size)
        # As whole rows of a matrix, which XLA updates in place and without a transpose.
        rows = (page * heads + jnp.arange(heads)) * size + offset
        flat = pool.reshape(-1, features).at[rows].set(new.astype(pool.dtype), mode="drop")
        return flat.reshape(pool.shape)

    return by_shard(write, (pool, new), places)
