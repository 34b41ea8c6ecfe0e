"""Papers on agents that control devices and browsers: DigiRL and WebRL."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.advantages.turns import to_go, turn_rewards
from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos.clips.settings import phone
from jaxrl.episode import Episode, Prompt, Source
from jaxrl.errors import unknown
from jaxrl.marks import by_turn, on_tokens, upcoming
from jaxrl.objectives.terms import Term, Tokens
from jaxrl.pieces import piece
from jaxrl.problem import text_of
from jaxrl.recipes.base import PIECES
from jaxrl.recipes.environments.shared import MENU_DEMO, MENUS, game_paper, stop
from jaxrl.rollouts.actor import Actor
from jaxrl.rollouts.groups import flat
from jaxrl.rollouts.writing import write_lists
from jaxrl.selection.buffer import ReplayContext, concatenate_rows, without_columns
from jaxrl.selection.streams import draw_rows


def _step_advantages(batch: Batch, gamma: float, kernels: str) -> tuple[jax.Array, jax.Array]:
    """Returns each turn's advantage, and the critic's probability of success at a row's start."""
    chance, rewards = jax.nn.sigmoid(batch.columns["old_projection"]).min(-1), turn_rewards(batch)
    states = batch.openings | (batch.source == Source.AFTER)
    gain = by_turn(batch.openings * (upcoming(chance, states) - chance), batch.turn)
    start = upcoming(chance, batch.openings)[:, 0]
    return gain - 0.05 + rewards + to_go(rewards, gamma, kernels), start


_with_success_critic = piece(
    reads=("old_projection",), extras=("projection",), after_end=True, tools=True
)


@PIECES.add("advantage")
@_with_success_critic
def filtered_steps(
    batch: Batch, kernels: str = "xla", *, gamma: float = 0.5, quantile: float = 0.9
) -> jax.Array:
    """Gives 1 to the good steps of episodes that most beat the critic's forecast (DigiRL)."""
    steps, start = _step_advantages(batch, gamma, kernels)
    surprise = batch.reward - start
    bar = jnp.nanquantile(jnp.where(batch.scored, surprise, jnp.nan), quantile)
    kept = (batch.scored & (surprise >= bar))[:, None] & (steps > 0)
    return on_tokens(1.0 * kept, batch.turn)


@PIECES.add("advantage")
@_with_success_critic
def feasible_steps(
    batch: Batch, kernels: str = "xla", *, gamma: float = 0.9, low: float = 0.05, high: float = 0.75
) -> jax.Array:
    """Gives step advantages only on tasks with forecast success from `low` to `high` (WebRL)."""
    steps, start = _step_advantages(batch, gamma, kernels)
    feasible = batch.scored & (low <= start) & (start <= high)
    return feasible[:, None] * on_tokens(steps, batch.turn)


@PIECES.add("loss")
@piece(
    reads=("correct",),
    outputs=("projection",),
    extras=("projection",),
    after_end=True,
    over="states",
    normalizer="token_mean",
)
def success_critic(tokens: Tokens) -> Term:
    """Trains critic heads to predict success, before every utterance and at the end."""
    logits, label = tokens.outputs["projection"], tokens.columns["correct"][..., None]
    loss = (jax.nn.softplus(logits) - label * logits).sum(-1)
    return loss, {"success_critic": loss}


def bounded_regression(gap: jax.Array, reference: jax.Array) -> jax.Array:
    """Returns WebRL's released loss, from a step's mean log-ratio and reference log-prob."""
    beta = jnp.where(reference >= jnp.log(0.8), 5.0, 1.0)
    beta = stop(jnp.minimum(beta, 1 / jnp.maximum(abs(gap), 1e-6)))
    return jnp.square(beta * gap - 1) / beta


@PIECES.add("loss")
@piece(reads=("ref_logp", "old_logp", "turn"), normalizer="seq_mean_token_sum")
def step_regression(
    tokens: Tokens,
    *,
    form: str = "released",
    beta: float = 1.0,
    low: float = 0.5,
    high: float = 0.95,
) -> Term:
    """Regresses each good step's log-ratio to the reference towards 1 (WebRL).

    In the `form` "paper", the target is the step's advantage. A step from an earlier update counts
    only if its mean token probability is now between `low` and `high`.
    """
    if form not in (forms := ("released", "paper")):
        raise unknown("form of WebRL's loss", form, forms)
    columns, turn = tokens.columns, tokens.columns["turn"].astype(int)
    turn = jnp.maximum(turn - turn[:, :1], 0)

    def total(values: jax.Array) -> jax.Array:
        return on_tokens(by_turn(jnp.where(tokens.mask, values, 0.0), turn), turn)

    size, advantage = jnp.maximum(total(1.0 * tokens.mask), 1), columns["advantage"]
    gap, sure = total(tokens.logp - columns["ref_logp"]), jnp.exp(total(columns["old_logp"]) / size)
    counted = (columns.get("staleness", 0) <= 0) | ((low < sure) & (sure <= high))
    if form == "paper":
        loss = (advantage != 0) * jnp.square(beta * gap - advantage)
    else:
        loss = (advantage > 0) * bounded_regression(gap / size, total(columns["ref_logp"]) / size)
    return counted * loss / size, {"counted": counted & (advantage > 0)}


@PIECES.add("rollout.method")
@piece(asks=("writer",))
def failed_again(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, *, share: float = 0.5, writer: str = ""
) -> list[Episode]:
    """Replaces up to `share` of a step's tasks with the last step's failures (WebRL).

    A `writer` model, if one is named, rewords them.
    """
    failed = actor.notes.kept.get("failed", [])[: int(share * len(prompts))]
    again = [actor.problems[index] for index in failed]
    if writer and again:
        tasks = [{"task": text_of(prompt.problem.prompt)} for prompt in again]
        variants = write_lists(actor, writer, "Write this task in other words.", tasks)
        pairs = zip(again, variants, strict=True)
        again = [
            actor.fill_template(p, "{new}", new=texts[0]) if texts else p for p, texts in pairs
        ]
    groups = actor.attempts([*again, *prompts[len(again) :]], key)
    fresh = groups[len(again) :]
    actor.notes.kept["failed"] = [
        g[0].prompt.index for g in fresh if not all(e.verdict.correct for e in g)
    ]
    actor.notes.metrics["asked_again"] = len(again)
    return flat(groups)


@PIECES.add("replay")
def stored_successes(batch: Batch, moment: ReplayContext, *, capacity: float = 16.0) -> list[Batch]:
    """Adds stored successes to the batch, up to twice as many as it has rows (WebRL)."""
    stored, chosen = moment.buffer.rows, draw_rows(moment, 2 * moment.rows)
    batch = without_columns(batch, "old_", "staleness")
    moment.buffer.add(batch, batch.weighted & batch.correct, int(capacity * moment.rows))
    moment.notes.metrics["replay/rows"] = len(chosen)
    parts = [(batch, batch.group >= 0), *([(stored, chosen)] if stored else [])]
    return [concatenate_rows(*parts, rows=3 * moment.rows)]


_SUCCESS_CRITIC: Settings = {
    "model.extras.projection": 2,
    "loss.critic": dict(name="success_critic"),
}


@game_paper(
    43,
    phone(),
    "an environment",
    departs="The filters are those of the authors' code, applied to each step's episodes instead "
    "of a buffer. Both critics are heads on the policy, the offline part is the warm start, and "
    "the config's reward stands in for the judge. The demo's phone is drawn, and is no emulator.",
)
def digirl(config: Mapping[str, Any]) -> Settings:
    """Imitates the good steps of the episodes that most beat a critic's forecast."""
    return _SUCCESS_CRITIC | {
        "advantage": dict(name="filtered_steps"),
        "loss.policy": dict(name="clipped_weight", normalizer="seq_mean_token_sum"),
    }


@game_paper(
    161,
    MENUS,
    "an environment",
    departs="A phase is ten steps. Failed tasks return unchanged, unless `rollout.method.writer` "
    "names a model. Tasks that seem too hard or too easy are played, and then take no loss. The "
    "loss is that of the authors' code, and `loss.policy.form=paper` gives the paper's. The critic "
    "is a head on the policy, and the reward is the config's. " + MENU_DEMO,
)
def webrl(config: Mapping[str, Any]) -> Settings:
    """Regresses each good step's log-ratio, on tasks that failed and on replayed successes."""
    return _SUCCESS_CRITIC | {
        "rollout.method": dict(name="failed_again"),
        "advantage": dict(name="feasible_steps"),
        "replay": dict(name="stored_successes"),
        "loss.policy": dict(name="step_regression"),
        "reference": dict(name="moving_average", every=10, decay=0.0),
    }
