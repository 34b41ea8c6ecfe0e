"""Adjustments: `function(batch, **settings)` under jit, or a factory of a `Stateful`.

One returns a new "advantage" column, or a dict of columns.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.advantages.groups import group_spread, grpo, pass_rates, row_mean
from jaxrl.batch import Batch
from jaxrl.episode import Finish, Source
from jaxrl.errors import unknown
from jaxrl.pieces import Stateful, piece


def duration_weighting(batch: Batch) -> jax.Array:
    """Scales each row's advantage by the time that its programs took, over the batch's mean."""
    mean = batch.seconds.sum(where=batch.scored) / jnp.maximum(batch.scored.sum(), 1)
    weight = jnp.where(mean > 0, batch.seconds / mean, 1.0)
    return batch.columns["advantage"] * weight[:, None]


def difficulty_weighting(batch: Batch, *, favour: str = "medium") -> jax.Array:
    """Scales a group's advantages by its pass rate.

    "easy", "medium" and "hard" are PCuRL's three stages, and "linear" is Confucius3-Math's.
    """
    p = pass_rates(batch)
    arch = jnp.sin(jnp.pi * jnp.minimum(p, 1 - p))
    weights = {
        "easy": jnp.where(p < 0.5, arch, 1.0),
        "medium": arch,
        "hard": jnp.where(p == 0, 0.25, jnp.where(p <= 0.5, 1.0, arch)),
        "linear": 1.256 - 0.256 * (2 * p - 1),
    }
    if favour not in weights:
        raise unknown("difficulty to favour", favour, weights)
    return batch.columns["advantage"] * weights[favour][:, None]


@piece(reads=("old_logp",), writes=("drift_weight",))
def sample_weighting(batch: Batch) -> dict[str, jax.Array]:
    """VeriRL: the greater of a row's relative probability and reward scales its advantage.

    The lesser weighs its `weighted_drift`.
    """
    mean = row_mean(batch, batch.columns["old_logp"])
    both = jnp.stack([jnp.exp(mean), jax.nn.sigmoid(batch.reward)]) * batch.scored
    both *= batch.scored.sum() / jnp.maximum(both.sum(-1, keepdims=True), 1e-30)
    return {
        "advantage": batch.columns["advantage"] * both.max(0)[:, None],
        "drift_weight": both.min(0),
    }


def _ranks(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Each entry's place among those of the mask, from the lowest, along the last axis."""
    return jnp.where(mask, values, jnp.inf).argsort(-1).argsort(-1)


@piece(reads=("old_attention_entropy",), writes=("token_weight",))
def attention_weighting(
    batch: Batch,
    step: Any = 0,
    key: Any = None,
    steps: int = 1,
    *,
    keep: str = "all",
    share: float = 0.2,
    first: float = -0.5,
    last: float = 0.5,
    depth: float = 0.5,
) -> dict[str, jax.Array]:
    """Weighs tokens by the spread of their attention: first the focused, and later the diffuse.

    Or it keeps only a `share` of each row: its "anchors", its "explorers", or "random" tokens.
    """
    spread, mask = batch.columns["old_attention_entropy"], batch.actions
    count = mask.sum(-1, keepdims=True)
    if keep == "all":
        deviation = mask * (spread - (spread * mask).sum(-1, keepdims=True) / jnp.maximum(count, 1))
        scale = jnp.sqrt(jnp.square(deviation).sum(-1, keepdims=True) / jnp.maximum(count, 1))
        scores = jnp.where(scale > 1e-6, deviation / scale, 0.0)
        strength = first + (last - first) * jnp.minimum(step / max(steps, 1), 1)
        weight = count * jax.nn.softmax(strength * scores, where=mask)
    else:
        if keep not in (kinds := ("anchors", "explorers", "random")):
            raise unknown("tokens to keep", keep, ["all", *kinds])
        signs = {"anchors": 1, "explorers": -1}
        order = signs[keep] * spread if keep in signs else jax.random.uniform(key, mask.shape)
        kept = mask & (_ranks(order, mask) < jnp.ceil(share * count - 1e-6))
        trained = batch.weights["default"] > 0
        weight = kept * trained.sum() / jnp.maximum((kept & trained).sum(), 1)
    return {"advantage": batch.columns["advantage"] * weight, "token_weight": weight}


@piece(reads=("behavior_logp",), writes=("dropped",))
def covariance_clip(
    batch: Batch, key: jax.Array, *, share: float = 0.0002, low: float = 1.0, high: float = 5.0
) -> dict[str, jax.Array]:
    """Drops a few tokens whose advantage and log-probability go together, which erodes entropy."""
    trained, advantage = batch.weights["default"] > 0, batch.columns["advantage"]
    count = trained.sum()
    first, second = (
        x - x.sum(where=trained) / jnp.maximum(count, 1) for x in (advantage, batch.behavior_logp)
    )
    candidates = (trained & (low < first * second) & (first * second < high)).ravel()
    ranks = _ranks(jax.random.uniform(key, candidates.shape), candidates)
    dropped = (candidates & (ranks < jnp.maximum(jnp.floor(share * count), 1))).reshape(first.shape)
    return {"advantage": advantage * ~dropped, "dropped": dropped * 1.0}


@piece(reads=("old_logp",), writes=("self_target", "self_weight"), after_end=True, min_group=2)
def self_reward(*, scale: float = 0.1, mix: float = 0.1, warmup: int = 200) -> Stateful:
    """LaSeR: the score is `scale` times the spare token's log-probability over its first mean.

    It sets the targets of the loss `self_reward`, and after `warmup` steps joins the advantage.
    """

    def update(offset: jax.Array, batch: Batch, step: Any = 0) -> tuple[Any, jax.Array]:
        logp = (batch.columns["old_logp"] * (batch.source == Source.AFTER)).sum(-1)
        first = logp.sum(where=batch.scored) / jnp.maximum(batch.scored.sum(), 1)
        offset = jnp.where(offset == 0, first, offset)
        whole = batch.scored & (batch.finish != Finish.TRUNCATED)
        alike = jnp.where(
            batch.correct, (whole & batch.correct).sum(), (whole & ~batch.correct).sum()
        )
        scores = whole * jnp.clip(scale * (logp - offset), 0, 1)
        judged = dataclasses.replace(batch, rewards={"outcome": scores})
        share = (mix * (step >= warmup) * (group_spread(judged) > 0.1))[:, None]
        return {
            "advantage": (1 - share) * batch.columns["advantage"] + share * grpo(judged)[:, None],
            "self_target": offset + batch.correct / scale,
            "self_weight": scale**2 * whole * whole.sum() / (2 * jnp.maximum(alike, 1)),
        }, offset

    return Stateful(lambda: jnp.float32(0), update)


@piece(reads=("old_logp",), writes=("mixed_logp",))
def probe_mixture(batch: Batch) -> dict[str, jax.Array]:
    """REX-RAG: each token's log-probability under a mixture of the policy and the probing."""
    phrase, old = batch.source == Source.TEACHER, batch.columns["old_logp"]
    probing = phrase.any(-1)
    originals = batch.scored & ~probing
    share = (batch.scored & probing).sum() / jnp.maximum(batch.scored.sum(), 1)
    errors = (originals & ~batch.correct).sum() / jnp.maximum(originals.sum(), 1)
    before = batch.actions & (phrase.cumsum(-1) == 0)
    lift = -jnp.log(jnp.maximum(errors, 1e-6)) / jnp.maximum(before.sum(-1, keepdims=True), 1)
    probed = jnp.where(phrase, batch.behavior_logp, old + before * lift)
    added = jnp.where(probing[:, None], jnp.log(share) + probed, -jnp.inf)
    return {"mixed_logp": jnp.logaddexp(jnp.log1p(-share) + old, added)}
