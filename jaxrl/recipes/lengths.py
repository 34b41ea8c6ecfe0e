"""Papers that pay for the length of a completion."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, around, paper, tuned, unpaid


@paper(
    241,
    demo="wordy",
    demo_settings={"shaping.laser": dict(name="length_step", target=0.625)},
    departs="This is LASER-D, with targets from the last 20 steps' own lengths, and not from a "
    "monitoring set. `shaping.laser.every=0` is plain LASER, and `explore=true` is LASER-DE, "
    "with no check for repetition. A right answer need not be marked.",
    status="shown",
)
def laser(config: Mapping[str, Any]) -> Settings:
    """A fixed bonus for a right answer within a target length, which adapts to its difficulty."""
    return around(config, "valued", wrong=-0.5, unmarked=-0.5) | tuned(
        "shaping.laser", "length_step"
    )


@paper(
    73,
    demo="wordy",
    departs="One term for the format, as in the paper: any marked answer.",
)
def format_length(config: Mapping[str, Any]) -> Settings:
    """Needs no answers: it pays only for a marked result and a medium length."""
    return unpaid(config) | {
        "rewards.format": dict(name="marked"),
        "shaping.length": dict(name="medium_length"),
    }


@paper(
    163,
    demo="wordy",
    departs="Length is that of the whole completion, as a share of the budget. For its judge of "
    "effort, add an `llm_judge` to `rewards`.",
)
def rlsp(config: Mapping[str, Any]) -> Settings:
    """PPO on the outcome, with a penalty that fades as a completion grows."""
    settings = {
        "shaping.exploration": dict(name="exploration_bonus"),
        "advantage": dict(name="gae"),
    }
    return around(config, "valued", unmarked=-0.5) | settings


@paper(
    265,
    demo="wordy",
    departs="The formula is our reading of the abstract. Its other method, steering along a hidden "
    "direction, is not built.",
    status="shown",
)
def self_guided_efficiency(config: Mapping[str, Any]) -> Settings:
    """A right answer earns less for being longer than its group's shortest."""
    return {"shaping.shortest": dict(name="shortest_correct")}
