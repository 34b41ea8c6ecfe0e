"""The jitted half of sampling: one pass over the prompts, then many tokens in each dispatch."""

import dataclasses
import functools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from jaxrl.kernels.products import COMPILER_OPTIONS, project
from jaxrl.kernels.softmax_tiles import MASKED
from jaxrl.models.attention import Decode, Prefill
from jaxrl.models.transformer import Params, Transformer, output_matrix, run
from jaxrl.runtime.mesh import ROWS, constrain
from jaxrl.sampling.draw import draw, truncate


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How to sample. A temperature of 0 is greedy, and a `top_k` of 0 keeps every token.

    Log-probabilities are taken at the temperature but before top-k, top-p and `min_new_tokens`,
    as the learner takes them, so that an on-policy ratio is 1.
    """

    max_new_tokens: int
    min_new_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stop_ids: tuple[int, ...] = ()
    stop_strings: tuple[str, ...] = ()


@flax.struct.dataclass
class Rows:
    """The progress of R rows under each of P prompts. The host may edit it between dispatches.

    Attributes:
        tokens: i32[P, R, 1 + max_new_tokens], the prompt's last token and then the completion.
        logp: f32, of the same shape.
        length: i32[P, R], the tokens in the completion. All before the last are in the cache.
        given: i32[P, R]. Up to this length, tokens are read from `tokens` and not drawn: that is
            how a tool's reply enters the cache, in the same steps in which other rows decode.
        active: bool[P, R].
        index: i32[P, R], which with the position keys a row's draws, wherever it is scheduled.
        prefix_length: i32[P].
    """

    tokens: Any
    logp: Any
    length: Any
    given: Any
    active: Any
    index: Any
    prefix_length: Any


@functools.partial(jax.jit, static_argnames=("network", "rows", "capacity"))
def prefill(
    network: Transformer,
    params: Params,
    prefix: jax.Array,
    prefix_length: jax.Array,
    rows: int,
    capacity: int,
) -> list[Any]:
    """Each layer's cache: every prefix's keys and values once, and room for those of its rows."""
    _, (keys, values) = run(network, params, prefix, Prefill(prefix_length, prefix.shape[1]))
    layers, prompts, heads, _, features = keys.shape
    empty = jnp.zeros((prompts, rows, heads, capacity, features), keys.dtype)
    return [_placed(((keys[layer], values[layer]), (empty, empty))) for layer in range(layers)]


def _placed(cache: Any) -> Any:
    shared, own = cache
    return (
        tuple(constrain(x, ROWS, "tensor") for x in shared),
        tuple(constrain(x, ROWS, None, "tensor") for x in own),
    )


@functools.partial(
    jax.jit,
    static_argnames=("network", "decoding"),
    donate_argnames="caches",
    compiler_options=COMPILER_OPTIONS,
)
def decode(
    network: Transformer,
    decoding: Decoding,
    params: Params,
    caches: list[Any],
    rows: Rows,
    key: jax.Array,
    steps: int,
) -> tuple[list[Any], Rows]:
    """Extends the active rows until none is left, or for `steps` tokens."""
    stop_ids = jnp.array(decoding.stop_ids, jnp.int32)
    places = jnp.arange(rows.tokens.shape[-1])

    def extend(carry: tuple[Any, list[Any], Rows]) -> tuple[Any, list[Any], Rows]:
        step, caches, rows = carry
        last = jnp.take_along_axis(rows.tokens, rows.length[..., None], axis=-1)[..., 0]
        hidden, caches = run(network, params, last, Decode(rows.prefix_length, rows.length), caches)
        products = project(hidden, output_matrix(params), network.dtype)
        token, logp = _choose(
            network.head(decoding.temperature).logits(products), decoding, rows, key
        )
        length, drawing = rows.length + rows.active, rows.active & (rows.length >= rows.given)
        stopped = drawing & jnp.isin(token, stop_ids)
        written = drawing[..., None] & (places == length[..., None])
        rows = dataclasses.replace(
            rows,
            tokens=jnp.where(written, token[..., None], rows.tokens),
            logp=jnp.where(written, logp[..., None], rows.logp),
            length=length,
            active=rows.active & ~stopped & (length < decoding.max_new_tokens),
        )
        return step + 1, [_placed(cache) for cache in caches], rows

    def unfinished(carry: tuple[Any, list[Any], Rows]) -> jax.Array:
        return (carry[0] < steps) & carry[2].active.any()

    _, caches, rows = jax.lax.while_loop(unfinished, extend, (0, caches, rows))
    return caches, rows


def _choose(
    logits: jax.Array, decoding: Decoding, rows: Rows, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    allowed = logits
    if decoding.min_new_tokens:
        stops = jnp.isin(jnp.arange(logits.shape[-1]), jnp.array(decoding.stop_ids, jnp.int32))
        early = rows.length[..., None] < decoding.min_new_tokens
        allowed = jnp.where(early & stops, MASKED, logits)

    @jax.vmap
    @jax.vmap
    def draw_row(logits: jax.Array, index: jax.Array, position: jax.Array) -> jax.Array:
        return draw(jax.random.fold_in(jax.random.fold_in(key, index), position), logits)

    if decoding.temperature:
        token = draw_row(truncate(allowed, decoding.top_k, decoding.top_p), rows.index, rows.length)
    else:
        token = jnp.argmax(allowed, axis=-1)
    picked = jnp.take_along_axis(logits, token[..., None], axis=-1)[..., 0]
    return token, picked - jax.nn.logsumexp(logits, axis=-1)
