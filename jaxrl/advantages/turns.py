"""Credit by turn. A table is f32[N, T], whose k-th entry describes a row's k-th turn."""

import jax
import jax.numpy as jnp

from jaxrl.advantages.gae import token_rewards
from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.kernels.scan import following, reverse_scan
from jaxrl.marks import by_turn, on_tokens, upcoming
from jaxrl.pieces import piece


def closings(batch: Batch) -> jax.Array:
    """bool[N, T]: the position after each utterance, whose outputs have seen all of it."""
    return jnp.roll(batch.actions, 1, -1) & ~batch.actions & (batch.source != Source.PAD)


def _played(batch: Batch) -> jax.Array:
    return (by_turn(batch.actions * 1.0, batch.turn) > 0) & batch.scored[:, None]


def _standardized(
    batch: Batch, table: jax.Array, scale: bool = True, pooled: bool = False
) -> jax.Array:
    """Among the group's rows at the same turn or, if `pooled`, among all their turns."""
    played, rows = _played(batch), len(table)

    def total(values: jax.Array) -> jax.Array:
        sums = jax.ops.segment_sum(jnp.where(played, values, 0.0), batch.group, rows)[batch.group]
        return sums.sum(-1, keepdims=True) if pooled else sums

    # Against the best, so that equal values give exactly 0.
    best = jax.ops.segment_max(jnp.where(played, table, -1e30), batch.group, rows)[batch.group]
    gaps, count = table - (best.max(-1, keepdims=True) if pooled else best), total(1.0 * played)
    centred = jnp.where(played, gaps - total(gaps) / jnp.maximum(count, 1), 0.0)
    spread = jnp.sqrt(total(centred**2) / jnp.maximum(count - 1, 1))
    return centred / (spread + 1e-6) if scale else centred


def _rewards(batch: Batch) -> jax.Array:
    table = by_turn(token_rewards(batch) * batch.actions, batch.turn)
    # Moving credit off the last token leaves rounding there, which scaling would blow up.
    return jnp.round(table, 5)


def _to_go(table: jax.Array, keep: jax.Array | float, kernels: str) -> jax.Array:
    return reverse_scan(jnp.broadcast_to(jnp.float32(keep), table.shape), table, kernels)


@piece(min_group=2, tools=True)
def turn_returns(
    batch: Batch, kernels: str = "xla", *, gamma: float = 1.0, scale: bool = True
) -> jax.Array:
    """GRPO for each turn, on the rewards from that turn on. A `gamma` of 0 leaves its own alone."""
    returns = _to_go(_rewards(batch), gamma, kernels)
    return on_tokens(_standardized(batch, returns, scale), batch.turn)


@piece(min_group=2, interactive=True)
def semi_online(
    batch: Batch,
    kernels: str = "xla",
    *,
    gamma: float = 0.5,
    omega: float = 1.0,
    least: float = 0.3,
) -> jax.Array:
    """UI-S1: returns pass only through matches. Groups whose first returns hardly vary get 0."""
    rewards = _rewards(batch)
    matched = rewards > 0.999
    returns = _to_go(rewards, gamma * (matched & (following(1.0 * matched) > 0)), kernels)
    firsts, scored = _standardized(batch, returns, scale=False)[:, 0], 1.0 * batch.scored
    squares, count = (jax.ops.segment_sum(x, batch.group, len(x)) for x in (firsts**2, scored))
    varied = (squares > least**2 * count)[batch.group, None]
    table = _standardized(batch, rewards, pooled=True) + omega * _standardized(batch, returns)
    return varied * on_tokens(table, batch.turn)


def _step_advantages(batch: Batch, gamma: float, kernels: str) -> tuple[jax.Array, jax.Array]:
    """A table of them, and the critic's chance of success at each row's start."""
    chance, rewards = jax.nn.sigmoid(batch.columns["old_projection"]).min(-1), _rewards(batch)
    states = batch.openings | (batch.source == Source.AFTER)
    gain = by_turn(batch.openings * (upcoming(chance, states) - chance), batch.turn)
    start = upcoming(chance, batch.openings)[:, 0]
    return gain - 0.05 + rewards + _to_go(rewards, gamma, kernels), start


_with_success_critic = piece(
    reads=("old_projection",), extras=("projection",), after_end=True, tools=True
)


@_with_success_critic
def filtered_steps(
    batch: Batch, kernels: str = "xla", *, gamma: float = 0.5, quantile: float = 0.9
) -> jax.Array:
    """DigiRL: 1 for the good steps of the episodes that most beat the critic's forecast, else 0."""
    steps, start = _step_advantages(batch, gamma, kernels)
    surprise = batch.reward - start
    bar = jnp.nanquantile(jnp.where(batch.scored, surprise, jnp.nan), quantile)
    kept = (batch.scored & (surprise >= bar))[:, None] & (steps > 0)
    return on_tokens(1.0 * kept, batch.turn)


@_with_success_critic
def feasible_steps(
    batch: Batch, kernels: str = "xla", *, gamma: float = 0.9, low: float = 0.05, high: float = 0.75
) -> jax.Array:
    """WebRL: each step's advantage, on tasks whose forecast is from `low` to `high`."""
    steps, start = _step_advantages(batch, gamma, kernels)
    feasible = batch.scored & (low <= start) & (start <= high)
    return feasible[:, None] * on_tokens(steps, batch.turn)


@piece(
    reads=("old_projection", "step"),
    writes=("opens", "closes", "earned"),
    extras=("projection",),
    after_end=True,
    tools=True,
)
def utterance_values(batch: Batch, *, warmup: int = 20) -> dict[str, jax.Array]:
    """ArCHer: Q less V, each the lesser of two. The projection is Q1, Q2, V1 and V2."""
    heads, opens, closes = batch.columns["old_projection"], batch.openings, closings(batch)
    gap = opens * (upcoming(heads[..., :2].min(-1), closes) - heads[..., 2:].min(-1))
    advantage = on_tokens(by_turn(gap, batch.turn), batch.turn) * (batch.columns["step"] >= warmup)
    earned = jnp.roll(on_tokens(_rewards(batch), batch.turn), 1, -1)
    return {
        "advantage": advantage,
        "opens": 1.0 * opens,
        "closes": 1.0 * closes,
        "earned": closes * earned,
    }


@piece(reads=("old_score",), extras=("score",))
def bootstrapped(batch: Batch, *, gamma: float = 0.99) -> jax.Array:
    """For Q-learning: each token's reward, and the value before the next action, past any reply."""
    return token_rewards(batch) + gamma * upcoming(batch.columns["old_score"], batch.actions)
