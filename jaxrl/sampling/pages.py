"""The paged cache: pools that start small, and double when the tokens in use outgrow them."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxrl.models.attention import KeyValues
from jaxrl.models.transformer import Transformer
from jaxrl.runtime.mesh import ROWS, fitted, platform, row_shards, shard_rows
from jaxrl.sampling.decode import placed


def pool_shape(network: Transformer, shards: int, pages: int, size: int) -> tuple[int, ...]:
    return shards, pages, network.architecture.kv_heads, size, network.architecture.head_dim


def own_dtype(network: Transformer, mesh: Mesh) -> Any:
    """Of the pages that decoding writes. A CPU converts a whole bfloat16 pool at every write."""
    return jnp.dtype(jnp.float32 if platform(mesh) == "cpu" else network.dtype)


def abstract_pools(
    network: Transformer, mesh: Mesh, pages: int, size: int, dtype: Any
) -> list[KeyValues]:
    shape = pool_shape(network, row_shards(mesh), pages, size)
    place = NamedSharding(mesh, fitted(mesh, shape, [ROWS, None, "tensor"]))
    pool: Any = jax.ShapeDtypeStruct(shape, dtype, sharding=place)
    return [(pool, pool)] * network.architecture.layers


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty(network: Transformer, shape: tuple[int, ...], dtype: Any) -> list[KeyValues]:
    zeros = jnp.zeros(shape, dtype)
    return placed([(zeros, zeros)] * network.architecture.layers)


@jax.jit
def _doubled(pair: KeyValues) -> KeyValues:
    return placed(tuple(jnp.concatenate([pool, jnp.zeros_like(pool)], axis=1) for pool in pair))


@functools.partial(jax.jit, donate_argnums=0)
def _copied(pools: list[KeyValues], sources: jax.Array, targets: jax.Array) -> list[KeyValues]:
    copy = jax.vmap(lambda pool, source, target: pool.at[target].set(pool[source], mode="drop"))
    return placed(jax.tree.map(lambda pool: copy(pool, sources, targets), pools))


class Pages:
    """Some networks' keys and values, in pages of `size` tokens, and which pages are free."""

    def __init__(
        self, networks: Sequence[Transformer], shards: int, pages: int, size: int, dtype: Any
    ):
        made = (_empty(n, pool_shape(n, shards, pages, size), dtype) for n in networks)
        self.pools = [pair for layers in made for pair in layers]
        self.size, self.pages = size, pages
        self._free = [list(range(pages)) for _ in range(shards)]

    def extend(self, shard: int, held: list[int], tokens: int) -> None:
        """Adds to the pages `held` until they have room for `tokens`."""
        while len(held) * self.size < tokens:
            if not self._free[shard]:
                self._double()
            held.append(self._free[shard].pop())

    def release(self, shard: int, held: list[int]) -> None:
        self._free[shard] += held
        held.clear()

    def copy(self, mesh: Mesh, pairs: Sequence[Sequence[tuple[int, int]]]) -> None:
        """For each shard, writes the first page of each pair over the second."""
        if most := max(map(len, pairs)):
            table = np.full((2, len(pairs), max(64, 1 << (most - 1).bit_length())), self.pages, "i")
            for shard, own in enumerate(pairs):
                table[:, shard, : len(own)] = np.transpose(own)
            self.pools = _copied(self.pools, *shard_rows(mesh, tuple(table)))

    def keep_only(self, held: Iterable[tuple[int, Sequence[int]]]) -> None:
        """Frees all but these pages, each list of which is on a shard."""
        free = [set(range(self.pages)) for _ in self._free]
        for shard, pages in held:
            free[shard].difference_update(pages)
        self._free = list(map(sorted, free))

    def reserve(self, pages: int) -> None:
        """Grows at once to a size that it would reach anyway, since each size is compiled."""
        while self.pages < pages:
            self._double()

    def places(self, held: list[int], tokens: int) -> np.ndarray:
        """Where each of the first `tokens` goes, as `write_pages` takes it."""
        return (np.array(held, np.int32)[:, None] * self.size + np.arange(self.size)).ravel()[
            :tokens
        ]

    def _double(self) -> None:
        # A layer at a time, so that the old cache and the new are never both whole.
        for layer in range(len(self.pools)):
            self.pools[layer] = _doubled(self.pools[layer])
        for free in self._free:
            free += range(self.pages, 2 * self.pages)
        self.pages *= 2
