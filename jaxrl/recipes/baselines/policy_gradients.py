"""The usual policy gradient baselines, from GRPO and PPO to GSPO, CISPO and SAPO."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import DYNAMIC_SAMPLING, off_policy, recipe


@recipe(
    "DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open Language Models",
    departs="This is the default, with a token mean and no KL.",
)
def grpo(config: Mapping[str, Any]) -> Settings:
    """Standardizes rewards within each group, which is the default baseline."""
    return {"advantage": dict(name="grpo")}


@recipe("Understanding R1-Zero-Like Training: A Critical Perspective")
def dr_grpo(config: Mapping[str, Any]) -> Settings:
    """Runs GRPO without dividing by the group's standard deviation or by length."""
    return {
        "advantage": dict(name="centred"),
        "normalizer": dict(name="fixed_length"),
        "loss.kl": dict(name="kl_penalty", weight=0.0),
    }


@recipe(
    "DAPO: An Open-Source LLM Reinforcement Learning System at Scale",
    departs="The penalty's buffer is a fifth of `rollout.max_new_tokens`.",
)
def dapo(config: Mapping[str, Any]) -> Settings:
    """Uses a higher upper clip, dynamic sampling, a soft length penalty and a token mean."""
    return DYNAMIC_SAMPLING | {
        "loss.policy": dict(name="clipped_surrogate", low=0.2, high=0.28, dual_clip=10.0),
        "loss.kl": dict(name="kl_penalty", weight=0.0),
        "normalizer": dict(name="token_mean"),
        "shaping.overlong": dict(name="overlong_penalty"),
    }


@recipe(
    "Back to Basics: Revisiting REINFORCE Style Optimization "
    "for Learning from Human Feedback in LLMs",
    departs="The advantage goes into the token-level surrogate, as in verl.",
)
def rloo(config: Mapping[str, Any]) -> Settings:
    """Subtracts from each reward the mean of the others in its group."""
    return {"advantage": dict(name="rloo")}


@recipe("Proximal Policy Optimization Algorithms")
def ppo(config: Mapping[str, Any]) -> Settings:
    """Computes advantages from a value network, by GAE."""
    return {"advantage": dict(name="gae")}


@recipe("REINFORCE++", demo_settings=demos.WARM)
def reinforce_pp(config: Mapping[str, Any]) -> Settings:
    """Uses returns whitened over the batch as advantages, and so needs no groups."""
    return {"advantage": dict(name="returns")}


@recipe(
    "ReMax: A Simple, Effective, and Efficient Reinforcement Learning Method for Aligning Large "
    "Language Models",
    demo_settings=demos.WARM,
    departs="The greedy completion earns the verifier's reward alone, with no shaping.",
)
def remax(config: Mapping[str, Any]) -> Settings:
    """Subtracts from each reward that of its prompt's greedy completion."""
    return {"rollout.method": dict(name="greedy_baseline"), "advantage": dict(name="over_greedy")}


@recipe("Group Sequence Policy Optimization", demo_settings=demos.OFF_POLICY)
def gspo(config: Mapping[str, Any]) -> Settings:
    """Uses one importance ratio for each completion, with a narrow clip."""
    return off_policy(config) | {
        "loss.policy": dict(name="clipped_surrogate", level="sequence", low=3e-4, high=4e-4),
        "normalizer": dict(name="seq_mean_token_mean"),
    }


@recipe("CISPO, from MiniMax-M1", demo_settings=demos.OFF_POLICY)
def cispo(config: Mapping[str, Any]) -> Settings:
    """Clips the ratio as a weight, so that no token loses its gradient."""
    return off_policy(config) | {
        "loss.policy": dict(name="clipped_weight"),
        "normalizer": dict(name="token_mean"),
    }


@recipe("Soft Adaptive Policy Optimization", demo_settings=demos.OFF_POLICY)
def sapo(config: Mapping[str, Any]) -> Settings:
    """Replaces the clip with a sigmoid."""
    return off_policy(config) | {
        "loss.policy": dict(name="soft_surrogate"),
        "normalizer": dict(name="seq_mean_token_mean"),
    }
