"""Attention in which the rows of a group read one copy of their prefix.

The transformer sees tokens as [P, S], P being the number of prefixes. A layout says what the S
positions are and who may see whom. Other sizes: R rows per prefix, H key-value heads, G query
heads for each of them, D features per head.
"""

from typing import Any, Protocol

import flax.struct
import jax
import jax.numpy as jnp

from jaxrl.kernels.products import einsum
from jaxrl.kernels.softmax_tiles import MASKED

KeyValues = tuple[jax.Array, jax.Array]


@flax.struct.dataclass
class Reach:
    """One layer's settings. `window` is how many positions a token sees, itself included."""

    window: Any
    softcap: float = flax.struct.field(pytree_node=False)
    dtype: Any = flax.struct.field(pytree_node=False)

    def weigh(self, scores: jax.Array, distance: jax.Array, real: Any = True) -> jax.Array:
        """Caps scores, and masks keys that are padding, in the future or past the window."""
        if self.softcap:
            scores = self.softcap * jnp.tanh(scores / self.softcap)
        return jnp.where(real & (distance >= 0) & (distance < self.window), scores, MASKED)


class Layout(Protocol):
    def positions(self) -> jax.Array:
        """i32[P, S]."""

    def attend(
        self, query: jax.Array, key: jax.Array, value: jax.Array, cache: Any, reach: Reach
    ) -> tuple[jax.Array, Any]:
        """Maps query[P, S, H, G, D] and key, value[P, S, H, D] to the output and a new cache."""


@flax.struct.dataclass
class Prefill:
    """Prefixes alone, right-padded to `width`. The cache that comes out is [P, H, width, D]."""

    length: jax.Array
    width: int = flax.struct.field(pytree_node=False)

    def positions(self) -> jax.Array:
        return jnp.broadcast_to(jnp.arange(self.width), (len(self.length), self.width))

    def attend(
        self, query: jax.Array, key: jax.Array, value: jax.Array, cache: None, reach: Reach
    ) -> tuple[jax.Array, KeyValues]:
        key, value = (x.swapaxes(1, 2).astype(reach.dtype) for x in (key, value))
        index = jnp.arange(self.width)
        scores = einsum("pthgd,phkd->phgtk", query, key, reach.dtype)
        weights = jax.nn.softmax(reach.weigh(scores, index[:, None] - index))
        return einsum("phgtk,phkd->pthgd", weights, value, reach.dtype), (key, value)


@flax.struct.dataclass
class Branches:
    """A prefix, then `rows` continuations of `width` tokens. Gradients flow into the one prefix."""

    prefix: Prefill
    rows: int = flax.struct.field(pytree_node=False)
    width: int = flax.struct.field(pytree_node=False)

    def positions(self) -> jax.Array:
        own = self.prefix.length[:, None] + jnp.tile(jnp.arange(self.width), self.rows)
        return jnp.concatenate([self.prefix.positions(), own], axis=1)

    def attend(
        self, query: jax.Array, key: jax.Array, value: jax.Array, cache: None, reach: Reach
    ) -> tuple[jax.Array, None]:
        cut = self.prefix.width
        head, shared = self.prefix.attend(query[:, :cut], key[:, :cut], value[:, :cut], None, reach)
        query, key, value = (
            x[:, cut:].reshape(len(x), self.rows, self.width, *x.shape[2:])
            for x in (query, key, value)
        )
        own = key.swapaxes(2, 3), value.swapaxes(2, 3)
        offsets = jnp.arange(self.width)[None, None]
        tail = _attend_rows(query, offsets, shared, self.prefix.length, own, reach)
        return jnp.concatenate([head, tail.reshape(len(head), -1, *head.shape[2:])], axis=1), None


@flax.struct.dataclass
class Decode:
    """One token for each row, `offset` [P, R] tokens past its prefix.

    The cache is the prefix's keys and values, then the rows' own as [P, R, H, capacity, D].
    """

    prefix_length: jax.Array
    offset: jax.Array

    def positions(self) -> jax.Array:
        return self.prefix_length[:, None] + self.offset

    def attend(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        cache: tuple[KeyValues, KeyValues],
        reach: Reach,
    ) -> tuple[jax.Array, tuple[KeyValues, KeyValues]]:
        @jax.vmap
        @jax.vmap
        def write(stored: jax.Array, new: jax.Array, offset: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(stored, new.astype(stored.dtype), offset, 1)

        shared, (keys, values) = cache
        own = write(keys, key, self.offset), write(values, value, self.offset)
        offsets = self.offset[..., None]
        output = _attend_rows(query[:, :, None], offsets, shared, self.prefix_length, own, reach)
        return output[:, :, 0], (shared, own)


def _attend_rows(
    query: jax.Array,
    offsets: jax.Array,
    shared: KeyValues,
    prefix_length: jax.Array,
    own: KeyValues,
    reach: Reach,
) -> jax.Array:
    """One softmax over the prefix and a row's own keys, for query[P, R, T, H, G, D].

    The two parts keep separate layouts, in which their products need no transposes, and meet only
    in the softmax's peak and total.
    """
    length = prefix_length[:, None, None, None, None, None]
    index = jnp.arange(shared[0].shape[2])
    far = einsum("prthgd,phkd->phrtgk", query, shared[0], reach.dtype)
    far = reach.weigh(far, length + offsets[:, None, :, :, None, None] - index, index < length)
    near = einsum("prthgd,prhkd->prhtgk", query, own[0], reach.dtype)
    near = reach.weigh(near, offsets[:, :, None, :, None, None] - jnp.arange(own[0].shape[3]))

    peak = jax.lax.stop_gradient(jnp.maximum(far.max(-1).swapaxes(1, 2), near.max(-1)))[..., None]
    far, near = jnp.exp(far - peak.swapaxes(1, 2)), jnp.exp(near - peak)
    total = far.sum(-1).swapaxes(1, 2) + near.sum(-1)
    output = einsum("phrtgk,phkd->phrtgd", far, shared[1], reach.dtype).swapaxes(1, 2)
    output += einsum("prhtgk,prhkd->prhtgd", near, own[1], reach.dtype)
    return (output / total[..., None]).swapaxes(2, 3)
