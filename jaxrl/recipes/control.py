"""Papers from robotics, driving and the web, whose mechanisms also work on text."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper, tuned


@paper(
    42,
    status="text only",
    demo_settings=demos.WARM,
    departs="The curriculum is from secondary accounts. For its reward for progress, add "
    "`step_rewards` to `rewards`.",
)
def vla_rl(config: Mapping[str, Any]) -> Settings:
    """PPO, in which the critic learns alone at first, and the weakest sources are drawn most."""
    return {"advantage": dict(name="gae"), "critic.warmup": 5, "curriculum": dict(name="low_score")}


@paper(
    139,
    status="text only",
    demo_settings=demos.WARM,
    departs="Its sampling alone, by accuracy and not by mean reward. A `class` column groups the "
    "sources. No motions are stitched.",
)
def skillmimic_v2(config: Mapping[str, Any]) -> Settings:
    """Draws the classes, and then the sources within them, on which the policy does worst."""
    return {"curriculum": dict(name="low_score", classes="class")}


@paper(
    143,
    status="text only",
    demo_settings=demos.WARM,
    departs="There is no opponent: a lower temperature means a harder problem.",
)
def qarl(config: Mapping[str, Any]) -> Settings:
    """Cools the distribution of difficulty as far as the expected return allows."""
    return {"curriculum": dict(name="tempered")}


@paper(
    178,
    status="text only",
    needs=("a fields column",),
    demo_settings=demos.FORMS,
    departs="Our reading of the abstract, on forms in text. It generates no instructions.",
)
def qweb(config: Mapping[str, Any]) -> Settings:
    """An oracle fills in some fields beforehand, and ever fewer of them."""
    return {"rollout.method": dict(name="partly_done")}


@paper(
    214,
    status="text only",
    needs=("a monitor of progress as `reward.monitor`",),
    demo_settings=demos.phrased("corridors", 30),
    departs="From a secondary account. The demo's monitor watches a corridor.",
)
def carl(config: Mapping[str, Any]) -> Settings:
    """PPO on progress alone, scaled down by small violations and ended by large ones."""
    return {"reward": dict(name="progress_penalties"), "advantage": dict(name="gae")}


@paper(
    58,
    status="text only",
    needs=("an encoder", "two descriptions"),
    demo_settings=demos.FREE_WORDS
    | {"rewards.goal": dict(model="letters", wanted="abc", unwanted="def")},
    departs="Only its reward for the goal, which is added to the config's. Set it by "
    "`rewards.goal.wanted` and `unwanted`. The demo's encoder counts letters.",
)
def vlm_rl(config: Mapping[str, Any]) -> Settings:
    """Pays for being nearer to a wanted description than to an unwanted one."""
    return tuned("rewards.goal", "goal_contrast")


@paper(
    256,
    status="text only",
    demo_settings=demos.WARM,
    departs="Distances are scaled by their range, as in the authors' code. The encoder is the "
    "policy until `reward.model` names a frozen one.",
)
def self_referential(config: Mapping[str, Any]) -> Settings:
    """A failure earns some credit for being near the successes of its group."""
    return around(config, "near_successes", model="policy")
