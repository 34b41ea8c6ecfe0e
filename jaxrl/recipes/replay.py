"""Papers that use rollouts again, regroup them, branch from them or move the reference."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, nested, paper
from jaxrl.recipes.baselines import DYNAMIC_SAMPLING
from jaxrl.recipes.preferences import MPO_LOSS


@paper(
    228,
    status="text only",
    demo_settings={
        "task": dict(name="distinct_digits", train=4, heldout=50),
        "stages[0].steps": 23,
    },
    excludes=("selection.gates",),
    departs="The buffer holds 64 steps' rows at most. A group has failed if none of it is correct.",
)
def arpo(config: Mapping[str, Any]) -> Settings:
    """A group that failed borrows an earlier success on its problem."""
    return {
        "subset.solvable": dict(name="pass_rate_band", low=1 / 16, tries=16),
        "replay": dict(name="past_successes"),
        "correction": dict(name="none"),
    }


@paper(
    59,
    status="text only",
    demo_settings=demos.WARM,
    excludes=("selection.gates",),
    departs="From a secondary account; the rule for refilling is ours. The pairs of its first "
    "phase are the policy's own samples, ranked by the reward. It adds no reward model.",
)
def skywork_r1v2(config: Mapping[str, Any]) -> Settings:
    """Mixed preference optimization, then GRPO with idle rows replaced by stored useful ones."""
    replayed = dict(name="grpo", share=3, replay=dict(name="informative_rows"))
    return {"phases": [dict(name="mpo", **nested(MPO_LOSS)), replayed]}


@paper(
    183,
    needs=("tools",),
    demo="products",
    demo_settings=demos.TOOLS | {"rollout.prompts": 16, "rollout.group": 4},
    departs="Its two schedules take half of the run. It replays once a step's worth of episodes "
    "beat the median, and not 2,048.",
)
def spear(config: Mapping[str, Any]) -> Settings:
    """A fading bonus for tool calls, and a growing loss on its own past good episodes."""
    surrogate = dict(name="clipped_surrogate", high=0.28, dual_clip=10.0)
    return {
        "advantage": dict(name="centred"),
        "loss.policy": surrogate,
        "loss.replayed": surrogate,
        "replay": dict(name="self_imitation"),
        "shaping.tools": dict(name="fading_tool_bonus"),
        "adjustments.covariance": dict(name="covariance_clip", share=0.02, high=40.0),
    }


@paper(
    52,
    demo_settings=demos.WARM,
    departs="From secondary accounts. Advantages are of the whole group, before it is split.",
    status="shown",
)
def rorecomp(config: Mapping[str, Any]) -> Settings:
    """Trains on short right and long wrong completions, and only now and then on the others."""
    return {"replay": dict(name="recomposition")}


@paper(
    166,
    demo_settings=demos.WARM,
    departs="From a secondary account. `rollout.prompts` counts the fresh groups, and the switch "
    "to fresh data comes halfway.",
)
def remix(config: Mapping[str, Any]) -> Settings:
    """Learns twice from batches mixed with recent ones, then resets and takes only fresh ones."""
    fresh = {
        "replay": dict(name="none"),
        "learner.epochs": 1,
        "loss.kl": dict(name="kl_penalty", weight=0.001),
    }
    return {
        "replay": dict(name="recent_groups"),
        "loss.policy": dict(name="recentred_surrogate"),
        "loss.kl": dict(name="anchored_kl", weight=0.001),
        "correction": dict(name="none"),
        "learner.epochs": 2,
        "phases": [dict(name="mixed"), dict(name="fresh", **nested(fresh))],
    }


@paper(
    201,
    demo_settings=demos.WARM,
    departs="A stall is in the mean reward of training, so that nothing is decided on held-out "
    "problems.",
)
def prorl(config: Mapping[str, Any]) -> Settings:
    """DAPO with a KL loss, whose reference and optimizer are reset when progress stalls."""
    return DYNAMIC_SAMPLING | {
        "loss.policy": dict(name="clipped_surrogate", high=0.4),
        "loss.kl": dict(name="kl_penalty", weight=1e-4),
        "reference": dict(name="resets"),
    }


@paper(
    180,
    demo_settings=demos.WARM
    | {"rollout.method": dict(name="uncertain_branches", characters=1, top=2)},
    departs="Its two stages are of equal length. Add `dapo` for its objective.",
)
def cure(config: Mapping[str, Any]) -> Settings:
    """Branches completions at their most uncertain tokens, and later samples plainly."""
    plain = dict(name="plain", rollout=dict(method=dict(name="sample")))
    return {"rollout.method.name": "uncertain_branches", "phases": [dict(name="branching"), plain]}
