"""Reinforcement Learning with Verifiable yet Noisy Rewards under Imperfect Verifiers."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.batch import Batch
from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.episode import Episode, Verdict
from jaxrl.errors import JaxrlError, unknown
from jaxrl.pieces import Stateful, piece
from jaxrl.recipes.base import PIECES, paper, wrapped_once
from jaxrl.rewards.grader import RewardContext
from jaxrl.rewards.routes import map_verdicts, verdicts_of
from jaxrl.supply import PieceSettings, Setup, as_spec


def appeal_rate(overturned: jax.Array, accepted: jax.Array) -> jax.Array:
    """Estimates the share of right answers that the verifier rejects."""
    return (overturned + 1) / (overturned + accepted + 2)


def _needs_appeals(settings: PieceSettings, setup: Setup) -> str:
    """Refuses a run with no appeals, as when a flag has replaced the reward `appealed`."""
    rewards = {used.name for used in setup.pieces if used.key.startswith("reward")}
    if "appealed" in rewards or settings["decay"] == 1 or settings["false_rejects"]:
        return ""
    return (
        "appeals, or a known rate in advantage.false_rejects. Keep the reward `appealed`, and name "
        "yours within it with --config.reward.verifier."
    )


@PIECES.add("advantage")
@piece(reads=("reward/overturned",), writes=("false_rejects",), check_config=_needs_appeals)
def noise_corrected(
    *,
    form: str = "forward",
    false_accepts: float = 0.0,
    false_rejects: float = 0.0,
    decay: float = 0.9,
) -> Stateful:
    """Corrects advantages for a verifier's false accepts and false rejects.

    Appeals update the estimate of `false_rejects`, unless `decay` is 1. Both forms are affine in
    the verdict, so centring or scaling them afterwards would cancel them.
    """
    if form not in (forms := ("forward", "backward")):
        raise unknown("form of the correction for noise", form, forms)
    if not 0 <= min(false_accepts, false_rejects) <= false_accepts + false_rejects < 1:
        raise JaxrlError("advantage.false_accepts and false_rejects must add up to less than 1.")

    def update(rate: jax.Array, batch: Batch) -> tuple[dict[str, jax.Array], jax.Array]:
        accepted = batch.scored & (batch.rewards["outcome"] > 0)
        if form == "forward":
            advantage = rate - 1 + accepted
        else:
            advantage = (accepted - false_accepts) / jnp.maximum(1 - false_accepts - rate, 0.05)
        found = appeal_rate(batch.columns["reward/overturned"][:, 0].sum(), accepted.sum())
        columns = {"advantage": batch.scored * advantage, "false_rejects": batch.scored * rate}
        return columns, decay * rate + (1 - decay) * found

    return Stateful(lambda: jnp.float32(false_rejects), update)


def _fixed_uniform(purpose: str, episode: Episode) -> float:
    """Returns a number from 0 to 1 that is fixed by its arguments, so a resumed run repeats."""
    return random.Random(ascii((purpose, episode.prompt.problem.prompt, episode.text))).random()


@PIECES.add("reward")
def noisy(
    episodes: Sequence[Episode],
    moment: RewardContext,
    *,
    verifier: Any = None,
    false_accepts: float = 0.1,
    false_rejects: float = 0.2,
) -> list[Any]:
    """Flips a verifier's 0 or 1 reward at given rates, for studying noise.

    The logged accuracy is still the verifier's.
    """

    def result(episode: Episode, verdict: Verdict) -> dict[str, float]:
        flipped = _fixed_uniform("flip", episode) < (false_accepts, false_rejects)[verdict.correct]
        return {"reward": verdict.correct != flipped, "correct": verdict.correct}

    return map_verdicts(verifier, episodes, moment, result)


def _needs_reviewer(settings: PieceSettings, setup: Setup) -> str:
    verifier, reviewer = as_spec(settings["verifier"] or "auto"), settings["reviewer"]
    if reviewer and as_spec(reviewer) != verifier:
        return ""
    return (
        "a `reviewer` that is better than its verifier, to hear the appeals. Give your own with "
        "--config.reward.reviewer=module:function, or --config.reward.reviewer=llm_judge with "
        "--config.models.judge=MODEL."
    )


@PIECES.add("reward")
@piece(check_config=_needs_reviewer)
def appealed(
    episodes: Sequence[Episode],
    moment: RewardContext,
    *,
    verifier: Any = None,
    reviewer: Any = None,
    share: float = 0.25,
) -> list[Any]:
    """Gives the verifier's reward, and sends a share of its rejections to a better `reviewer`.

    The sum of the extra "overturned" estimates how many of all rejections were false.
    """
    verdicts = verdicts_of(verifier, episodes, moment)
    heard = [
        row
        for row, (episode, verdict) in enumerate(zip(episodes, verdicts, strict=True))
        if verdict.reward is not None
        and verdict.reward <= 0
        and _fixed_uniform("appeal", episode) < share
    ]
    reviews = verdicts_of(reviewer, [episodes[row] for row in heard], moment._replace(main=False))
    review_of = dict(zip(heard, reviews, strict=True))

    def result(row: int, verdict: Verdict) -> Any:
        review = review_of.get(row, Verdict())
        if verdict.reward is None or review.fault:
            return review if review.fault else verdict
        overturned = 1 / share if review.correct else 0.0
        return {"reward": verdict.reward, "correct": verdict.correct, "overturned": overturned}

    return [result(row, verdict) for row, verdict in enumerate(verdicts)]


@paper(
    21,
    needs=("a better verifier as `reward.reviewer`",),
    demo_settings=demos.WARM
    | {
        "reward": dict(
            name="appealed", verifier=dict(name="noisy", verifier="integer"), reviewer="auto"
        )
    },
    departs="From a secondary account, with our own estimator for the appeals. The default is the "
    "forward correction; `advantage.form=backward` also uses `false_accepts`. `reward.reviewer` "
    "reviews the appeals.",
)
def noisy_verifier(config: Mapping[str, Any]) -> Settings:
    """Corrects for a verifier's false rejections, whose rate it estimates from appeals."""
    return wrapped_once(config, "appealed") | {"advantage": dict(name="noise_corrected")}
