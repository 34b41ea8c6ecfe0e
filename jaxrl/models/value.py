"""The value network: the policy's transformer under a scalar head."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.models.scoring import Block, hidden_states
from jaxrl.models.transformer import Params, Transformer


class ValueHead(nn.Module):
    """Starts at 0, so that the first advantages are the rewards themselves."""

    @nn.compact
    def __call__(self, hidden: jax.Array) -> jax.Array:
        weight = self.param("weight", nn.initializers.zeros, hidden.shape[-1:])
        return (hidden * weight).sum(-1) + self.param("bias", nn.initializers.zeros, ())


@dataclasses.dataclass(frozen=True)
class ValueNetwork:
    """Two Flax modules. The body's parameters have the policy's names, and so its shardings."""

    policy: Transformer

    def start_from(self, params: Params) -> Params:
        body = {name: value for name, value in params.items() if name != "lm_head"}
        head = ValueHead().init(jax.random.key(0), jnp.zeros(self.policy.architecture.width))
        return {"body": jax.tree.map(jnp.copy, body), "head": head["params"]}

    def __call__(self, params: Params, block: Block) -> tuple[jax.Array]:
        """f32[P, R, T]: the value of the context before each token."""
        headless = dataclasses.replace(self.policy.architecture, tied=True)
        hidden = hidden_states(self.policy.clone(architecture=headless), params["body"], block)
        return (jnp.asarray(ValueHead().apply({"params": params["head"]}, hidden)),)
