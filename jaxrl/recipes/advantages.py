"""Papers on how a reward becomes credit."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, recipe, wrapped_once


@paper(
    34,
    demo_settings=demos.WARM,
    departs="A token mean, as its text says, and not its config.",
    status="shown",
)
def lite_ppo(config: Mapping[str, Any]) -> Settings:
    """Centres rewards within each group, and scales them by the whole batch's deviation."""
    return {
        "advantage": dict(name="normalized", scale="batch"),
        "normalizer": dict(name="token_mean"),
    }


@paper(
    165,
    demo_settings=demos.WARM,
    excludes=("selection.gates",),
    departs="`advantage.right=0` is NSR, and `advantage.wrong=0` with `right=1` is PSR.",
    status="shown",
)
def w_reinforce(config: Mapping[str, Any]) -> Settings:
    """Penalizes each wrong answer, and rewards a right one a tenth as much."""
    return {"advantage": dict(name="signed")}


@paper(
    186,
    demo_settings=demos.WARM,
    departs="Inter, by entropy. `advantage.inter=0` is Intra, and `by=length` with `alpha=0.9` "
    "shortens answers. Use phases to move between them.",
    status="shown",
)
def canon(config: Mapping[str, Any]) -> Settings:
    """Measures each half of a group, by entropy, against the other half."""
    return {"advantage": dict(name="canon"), "normalizer": dict(name="fixed_length")}


@paper(
    21,
    needs=("a better verifier as `reward.reviewer`",),
    demo_settings=demos.WARM
    | {
        "reward": dict(
            name="appealed", verifier=dict(name="noisy", verifier="integer"), reviewer="auto"
        )
    },
    departs="From a secondary account, with our own estimator for the appeals. Its forward form; "
    "`advantage.form=backward` takes `false_accepts` too. `reward.reviewer` hears the appeals.",
)
def noisy_verifier(config: Mapping[str, Any]) -> Settings:
    """Corrects for a verifier's false rejections, whose rate it estimates from appeals."""
    return wrapped_once(config, "appealed") | {"advantage": dict(name="noise_corrected")}


@paper(
    81,
    demo_settings=demos.WARM,
    departs="Our reading of the abstract: the layer and the weights' formula are ours. "
    "`adjustments.attention.keep` trains on one subset of the tokens. Add `dapo` for its "
    "objective.",
)
def attention_entropy(config: Mapping[str, Any]) -> Settings:
    """Moves weight from tokens with focused attention to those with diffuse attention."""
    return {"adjustments.attention": dict(name="attention_weighting")}


@recipe(
    "The Entropy Mechanism of Reinforcement Learning for Reasoning Language Models",
    demo_settings=demos.WARM,
    departs="The tokens are chosen once for a batch, by the log-probabilities that sampled them.",
)
def clip_cov(config: Mapping[str, Any]) -> Settings:
    """Drops a few of the tokens whose updates lower entropy most."""
    return {"adjustments.covariance": dict(name="covariance_clip")}


@paper(
    48,
    demo_settings=demos.WARM
    | {"adjustments.self_reward.scale": 0.3, "eval.probes.self_reward.scale": 0.3}
    | {"eval.probes.self_reward.problems": 100},
    departs="The spare token is `rollout.after_id`, which should be one that the model never "
    "writes. A flag that changes it must change `eval.probes.self_reward.token` too. Its offset is "
    "measured on the first batch.",
)
def last_token_reward(config: Mapping[str, Any]) -> Settings:
    """LaSeR: a spare token's log-probability after the answer learns to say if it was right."""
    return {
        "adjustments.self_reward.name": "self_reward",
        "loss.self_reward": dict(name="self_reward", weight=0.1),
        "eval.probes.self_reward.name": "last_token",
        "eval.probes.self_reward.token": config.get("rollout", {}).get("after_id", 0),
    }
