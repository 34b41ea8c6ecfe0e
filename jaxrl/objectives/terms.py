"""Loss terms: `function(tokens, **settings)`, returning a per-token loss and per-token metrics."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.errors import unknown
from jaxrl.pieces import piece

Term = tuple[jax.Array, dict[str, jax.Array]]

# exp() of a log-ratio stays far from float32's limit, and so does its gradient.
LOG_RATIO_LIMIT = 20.0


class Tokens(NamedTuple):
    """Whole completions as [rows, T] arrays.

    Attributes:
        logp: Under the weights being trained. It and `entropy` carry gradients.
        mask: Which tokens the term applies to. The others' losses are dropped.
        columns: The batch's columns. "old_logp" is always among them. Sampled rows also have
            "behavior_logp", and "staleness": how many steps ago each token was sampled.
    """

    logp: jax.Array
    entropy: jax.Array
    mask: jax.Array
    columns: dict[str, jax.Array]


def log_ratio(logp: jax.Array, other: jax.Array) -> jax.Array:
    chex.assert_equal_shape([logp, other])
    return jnp.clip(logp - other, -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT)


def kl_estimate(logp: jax.Array, reference: jax.Array, estimator: str) -> jax.Array:
    """Schulman's one-sample estimators of KL(policy || reference)."""
    gap = log_ratio(logp, reference)
    estimates = {"k1": gap, "k2": gap**2 / 2, "k3": jnp.expm1(-gap) + gap}
    if estimator not in estimates:
        raise unknown("KL estimator", estimator, estimates)
    return estimates[estimator]


def clipped_surrogate(
    tokens: Tokens, *, low: float = 0.2, high: float = 0.2, dual_clip: float = 0.0
) -> Term:
    """PPO's objective. A `dual_clip` above 1 also caps the ratio under a negative advantage."""
    advantage = tokens.columns["advantage"]
    chex.assert_equal_shape([tokens.logp, advantage])
    ratio = jnp.exp(log_ratio(tokens.logp, tokens.columns["old_logp"]))
    floor = jnp.where(advantage < 0, 1 - low, 0.0)
    ceiling = jnp.where(advantage > 0, 1 + high, dual_clip or jnp.inf)
    clipped = (advantage != 0) & ((ratio < floor) | (ratio > ceiling))
    # Not clip() alone, which halves the gradient of a ratio that is exactly at a bound.
    loss = -advantage * jnp.where(clipped, jnp.clip(ratio, floor, ceiling), ratio)
    return loss, {"clip_fraction": clipped}


@piece(reads=("ref_logp",))
def kl_penalty(tokens: Tokens, *, estimator: str = "k3", cap: float = 0.0) -> Term:
    """KL from the reference, in the loss. A `cap` above 0 bounds each token's estimate."""
    kl = kl_estimate(tokens.logp, tokens.columns["ref_logp"], estimator)
    return jnp.clip(kl, -cap, cap) if cap else kl, {"kl": kl}


def entropy_bonus(tokens: Tokens) -> Term:
    return -tokens.entropy, {}


@piece(reads=("mean_entropy",))
def target_entropy(tokens: Tokens, *, target: float = 0.55) -> Term:
    """Confucius3-Math's |H - target|, where H is the mean over the whole batch."""
    side = jnp.sign(tokens.columns["mean_entropy"] - target)
    return side * (tokens.entropy - target), {"entropy_gap": tokens.entropy - target}


def likelihood(tokens: Tokens) -> Term:
    """The supervised loss."""
    return -tokens.logp, {}
