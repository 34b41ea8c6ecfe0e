"""Generalized advantage estimation (Schulman et al., 2016) over a row's actions alone."""

import chex
import jax
import jax.numpy as jnp

from jaxrl.batch import Batch
from jaxrl.kernels.scan import following, reverse_scan
from jaxrl.pieces import piece


def token_rewards(batch: Batch) -> jax.Array:
    """f32[N, T]. A whole row's reward goes on its last action, which a tool's reply may follow."""
    actions = jnp.asarray(batch.actions)
    last = actions & (actions.cumsum(-1) == actions.sum(-1, keepdims=True))
    parts = (part if part.ndim == 2 else last * part[:, None] for part in batch.rewards.values())
    return sum(parts, start=jnp.zeros(actions.shape))


def whitened(values: jax.Array, mask: jax.Array) -> jax.Array:
    count = mask.sum()
    deviation = jnp.where(mask, values - values.sum(where=mask) / jnp.maximum(count, 1), 0.0)
    return deviation * jax.lax.rsqrt(jnp.square(deviation).sum() / jnp.maximum(count - 1, 1) + 1e-8)


@piece(reads=("value",))
def gae(
    batch: Batch, kernels: str = "xla", *, gamma: float = 1.0, lam: float = 1.0, whiten: bool = True
) -> dict[str, jax.Array]:
    """The advantage and the critic's target. A tool's reply is no time step: no discount."""
    actions, values = batch.actions, batch.columns["value"]
    chex.assert_equal_shape([actions, values])
    surplus = token_rewards(batch) - values
    # What a token hands back is V + lam * A. That one carry serves for both of GAE's recursions.
    keep = jnp.where(actions, gamma * lam, 1.0)
    handed = reverse_scan(keep, jnp.where(actions, values + lam * surplus, 0.0), kernels)
    advantage = jnp.where(actions, surplus + gamma * following(handed), 0.0)
    target = jnp.where(actions, advantage + values, 0.0)
    if whiten:
        advantage = whitened(advantage, batch.weights["default"] > 0)
    return {"advantage": advantage, "return": target}
