"""The transformer. Parameters have the names and [out, in] shapes of Hugging Face checkpoints."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.kernels.products import project
from jaxrl.kernels.softmax_tiles import Head
from jaxrl.models.architecture import Architecture
from jaxrl.models.attention import Layout, Prefill, Reach
from jaxrl.models.rotary import rotate
from jaxrl.runtime.mesh import ROWS, constrain

Params = dict[str, Any]

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
}
_NO_WINDOW = 2**30


class Matrix(nn.Module):
    rows: int
    columns: int

    @nn.compact
    def __call__(self) -> jax.Array:
        initial = nn.initializers.normal(0.5 * self.columns**-0.5)
        return self.param("weight", initial, (self.rows, self.columns))


class Linear(nn.Module):
    features: int
    architecture: Architecture
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        initial = nn.initializers.normal(0.5 * x.shape[-1] ** -0.5)
        y = project(x, self.param("weight", initial, (self.features, x.shape[-1])), self.dtype)
        if self.name in self.architecture.biased:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


class Norm(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        offset, eps = self.architecture.norm_offset, self.architecture.norm_eps
        weight = self.param("weight", nn.initializers.constant(1 - offset), x.shape[-1:])
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + eps) * (weight + offset)


class Attention(nn.Module):
    architecture: Architecture
    dtype: Any

    @nn.compact
    def __call__(
        self, x: jax.Array, layout: Layout, rotation: jax.Array, window: Any, cache: Any
    ) -> tuple[jax.Array, Any]:
        arch = self.architecture

        def heads(name: str, count: int) -> jax.Array:
            y = Linear(count * arch.head_dim, arch, self.dtype, name=name)(x)
            return y.reshape(*x.shape[:2], count, arch.head_dim)

        query = heads("q_proj", arch.heads)
        key, value = heads("k_proj", arch.kv_heads), heads("v_proj", arch.kv_heads)
        if arch.query_key_norms:
            query, key = Norm(arch, name="q_norm")(query), Norm(arch, name="k_norm")(key)
        query = rotate(query, rotation) * arch.query_scale
        query = query.reshape(*x.shape[:2], arch.kv_heads, -1, arch.head_dim)
        reach = Reach(window, arch.attention_softcap, self.dtype)
        mixed, cache = layout.attend(query, rotate(key, rotation), value, cache, reach)
        output = Linear(arch.width, arch, self.dtype, name="o_proj")
        return output(mixed.reshape(*x.shape[:2], -1)), cache


class Mlp(nn.Module):
    architecture: Architecture
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        arch = self.architecture
        linear = functools.partial(Linear, architecture=arch, dtype=self.dtype)
        gate = _ACTIVATIONS[arch.activation](linear(arch.mlp_width, name="gate_proj")(x))
        inner = gate * linear(arch.mlp_width, name="up_proj")(x)
        return linear(arch.width, name="down_proj")(inner)


class Layer(nn.Module):
    architecture: Architecture
    dtype: Any

    @nn.compact
    def __call__(
        self, x: jax.Array, layout: Layout, rotations: jax.Array, window: Any, cache: Any
    ) -> tuple[jax.Array, Any]:
        arch = self.architecture
        norm = functools.partial(Norm, arch)
        mlp = Mlp(arch, self.dtype, name="mlp")
        x = constrain(x, ROWS)
        rotation = jnp.where(window < _NO_WINDOW, rotations[1], rotations[0])
        mixed, cache = Attention(arch, self.dtype, name="self_attn")(
            norm(name="input_layernorm")(x), layout, rotation, window, cache
        )
        if not arch.output_norms:
            x += mixed
            return x + mlp(norm(name="post_attention_layernorm")(x)), cache
        x += norm(name="post_attention_layernorm")(mixed)
        output = mlp(norm(name="pre_feedforward_layernorm")(x))
        return x + norm(name="post_feedforward_layernorm")(output), cache


class Transformer(nn.Module):
    """Maps tokens[P, S] to hidden states[P, S, width], and each layer's cache to a new one.

    Attributes:
        dtype: Of the products. Weights, the residual stream, norms and softmaxes stay float32.
        remat: Recomputes each layer in the backward pass, trading time for memory.
        unrolled: Takes `unroll`ed parameters and a list of caches. Otherwise the layers are
            stacked and scanned, which compiles faster but copies each one's weights and cache.
    """

    architecture: Architecture
    dtype: Any = jnp.float32
    remat: bool = False
    unrolled: bool = False

    @nn.compact
    def __call__(
        self, tokens: jax.Array, layout: Layout, caches: Any = None
    ) -> tuple[jax.Array, Any]:
        arch = self.architecture
        embeddings = Matrix(arch.vocabulary, arch.width, name="embed_tokens")()
        if not arch.tied:
            Matrix(arch.vocabulary, arch.width, name="lm_head")()
        x = embeddings[tokens].astype(jnp.float32) * arch.embedding_scale
        positions = layout.positions()
        rotations = jnp.stack([arch.rotary.table(positions), arch.local_rotary.table(positions)])
        windows = np.array([window or _NO_WINDOW for window in arch.windows], np.int32)
        if self.unrolled:
            caches = list(caches)
            for index, window in enumerate(windows):
                layer = Layer(arch, self.dtype, name=f"layers_{index}")
                x, caches[index] = layer(x, layout, rotations, window, caches[index])
        else:
            # Even without `remat`, only the projections are kept: the rest is cheap to redo.
            kept = None if self.remat else jax.checkpoint_policies.dots_with_no_batch_dims_saveable
            stack = nn.scan(
                nn.remat(Layer, prevent_cse=False, policy=kept),
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=(nn.broadcast, nn.broadcast, 0, 0),
            )
            x, caches = stack(arch, self.dtype, name="layers")(
                x, layout, rotations, windows, caches
            )
        return Norm(arch, name="norm")(x), caches

    @nn.nowrap
    def initial_params(self, key: jax.Array) -> Params:
        layout = Prefill(jnp.ones(1, jnp.int32), width=1)
        return dict(self.init(key, jnp.zeros((1, 1), jnp.int32), layout)["params"])

    @nn.nowrap
    def shapes(self) -> Params:
        return jax.eval_shape(lambda: self.initial_params(jax.random.key(0)))

    @nn.nowrap
    def head(self, temperature: float) -> Head:
        """The output head at a temperature. Greedy decoding, at 0, is scored at 1."""
        return Head(temperature or 1.0, self.architecture.logit_softcap, self.dtype)


def run(
    network: Transformer, params: Params, tokens: jax.Array, layout: Layout, caches: Any = None
) -> Any:
    """Applies the network, returning hidden states and caches."""
    return network.apply({"params": params}, tokens, layout, caches)


def output_matrix(params: Params) -> jax.Array:
    return params["lm_head" if "lm_head" in params else "embed_tokens"]["weight"]


def unroll(params: Params) -> Params:
    """Splits the stacked layers, for a `Transformer` that is `unrolled`."""
    unrolled = {name: value for name, value in params.items() if name != "layers"}
    for index in range(len(jax.tree.leaves(params["layers"])[0])):
        unrolled[f"layers_{index}"] = jax.tree.map(lambda x, i=index: x[i], params["layers"])
    return unrolled
