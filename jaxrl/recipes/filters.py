"""Papers on which problems, or which of their groups, are worth an update."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper
from jaxrl.recipes.baselines import DYNAMIC_SAMPLING

_HISTORY = (
    "The history comes from a pilot as long as the run, of 8 epochs on the problems that fit."
)


@paper(
    147,
    demo_settings=demos.WARM,
    status="shown",
    departs="From a secondary account. It gives up after 10 rounds.",
)
def pass_rate_filter(config: Mapping[str, Any]) -> Settings:
    """Fills each batch with groups whose pass rate is from 0.3 to 0.7."""
    return {"selection.gates.band": dict(name="pass_rate_band"), "selection.rounds": 10}


@paper(
    5,
    demo_settings=demos.WARM,
    departs=_HISTORY + " Scores use pass rates, as the authors' code does.",
)
def limr(config: Mapping[str, Any]) -> Settings:
    """Keeps the problems whose learning curves follow the mean one."""
    return {"subset.limr": dict(name="aligned_history")}


@paper(189, demo_settings=demos.WARM, departs=_HISTORY + " It adds no entropy bonus.")
def one_shot(config: Mapping[str, Any]) -> Settings:
    """Trains on the one problem whose pass rate varied most."""
    return {"subset.one_shot": dict(name="varied_history")}


@paper(
    250,
    departs="No KL term, as in the released script. Its probe is "
    "`--config.eval.probes.interference=interference`, as in the demo, and samples held-out "
    "problems anew at each evaluation.",
    demo="reversal",
    demo_settings={"eval.probes.interference": dict(name="interference")},
)
def self_filter(config: Mapping[str, Any]) -> Settings:
    """Trains only on the prompts that greedy decoding gets wrong."""
    return {"rollout.method": dict(name="greedy_failures")}


@paper(
    88,
    needs=("a labelled column",),
    demo_settings=demos.on_task("partly_labelled", 20),
    departs="A problem's warm-up is its first 8 visits, and its history its last 15. It is a "
    "reference as long as its last visit selected it. Training accuracy on unlabelled rows is "
    "agreement with the vote.",
)
def trapo(config: Mapping[str, Any]) -> Settings:
    """Adds unlabelled problems, rewarded by vote, whose pass rates move as labelled ones do."""
    gate = {"selection.gates.trajectories": dict(name="trajectory_match")}
    return around(config, "label_or_vote") | gate


@paper(
    22,
    needs=("answers that are Verilog modules or Boolean expressions",),
    demo_settings=demos.on_task("circuits", 150, "equivalent"),
    departs="The demo writes Boolean expressions. The round trip keeps the problems that the "
    "starting policy solves in one try, where the paper uses a stronger model.",
)
def codev_r1(config: Mapping[str, Any]) -> Settings:
    """Rewards equivalence, and sizes each round from the lowest share of useful groups."""
    return DYNAMIC_SAMPLING | {
        "reward": dict(name="equivalent"),
        "subset.round_trip": dict(name="pass_rate_band", low=1.0, tries=1),
        "selection.refill": dict(name="lowest_share"),
    }


@paper(
    140,
    demo_settings=demos.WARM,
    departs="The entropy target holds throughout, and not only under the first length limit. "
    "Token losses are averaged over the batch, and not summed. Add `dapo` for its clipping.",
)
def confucius(config: Mapping[str, Any]) -> Settings:
    """Holds entropy at a target, carries spare groups over, and weighs hard prompts more."""
    return DYNAMIC_SAMPLING | {
        "selection.carry_over": True,
        "correction": dict(name="none"),
        "advantage": dict(name="centred"),
        "adjustments.difficulty": dict(name="difficulty_weighting", favour="linear"),
        "loss.target_entropy": dict(name="target_entropy", weight=0.001),
        "rollout.length_schedule": dict(name="rising"),
    }


@paper(
    110,
    status="text only",
    needs=("answers that are intervals",),
    demo_settings=demos.TIMELINES,
    departs="Our reading of the abstract. An overlap of one half counts as right.",
)
def temporal_rlt(config: Mapping[str, Any]) -> Settings:
    """Rewards the overlap of intervals, on the prompts whose samples disagree."""
    return {
        "reward": dict(name="interval_iou"),
        "subset.mixed": dict(name="pass_rate_band", closed=False),
    }
