"""Papers that make hard problems learnable: by help, by partial credit or by lenience."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper


@paper(
    136,
    needs=("solutions",),
    demo_settings=demos.GRADED,
    departs="From secondary accounts. Four chunks and half a group of guided episodes are our "
    "choices. Their importance ratio is truncated at 2, and not clipped.",
)
def adcl_egsr(config: Mapping[str, Any]) -> Settings:
    """Sorts each chunk by current difficulty, and retries failed groups with a solution in view."""
    return {
        "curriculum": dict(name="adcl"),
        "rollout.method": dict(name="guided_retries"),
        "correction": dict(name="truncated_is", cap=2.0, drop=False, stale_only=False),
    }


@paper(
    109,
    needs=("a parts column",),
    demo_settings=demos.STEPS,
    departs="The subproblems come with the data. In the demo, the task's generator writes them.",
)
def scrl(config: Mapping[str, Any]) -> Settings:
    """Half of each group answers a chain of subproblems, with an advantage for each answer."""
    return {"rollout.method": dict(name="subproblems"), "advantage": dict(name="by_turn")}


@paper(
    117,
    status="text only",
    needs=("a distractors column", "answers that are intervals"),
    demo_settings=demos.TIMELINES,
    departs="Our reading of the abstract. A prompt is hard if the current policy's greedy answer "
    "is wrong. The filter for incomplete labels is not built.",
)
def videotg_r1(config: Mapping[str, Any]) -> Settings:
    """Hides irrelevant parts of hard prompts, and ever fewer of them."""
    return {"reward": dict(name="interval_iou"), "rollout.method": dict(name="masked_distractors")}


@paper(
    130,
    status="text only",
    needs=("a subgoals column",),
    demo_settings=demos.MAZES,
    departs="Our reading of the abstract, for episodes of one turn. The subgoals come with the "
    "data, and the prompt lists the first few, and not the current one. In the demo, they are a "
    "maze's straight runs.",
)
def beacons(config: Mapping[str, Any]) -> Settings:
    """Shows subgoals and pays for reaching them, until the middle of the run."""
    return {
        "reward": dict(name="subgoal_bonus", verifier=config.get("reward")),
        "rollout.method": dict(name="shown_subgoals"),
    }


@paper(
    20,
    status="text only",
    needs=("prompts or solutions that show its tags",),
    demo_settings=demos.on_task("tagged_digits", 40, "final_answer") | demos.TAGGED,
    departs="Our reading of the abstract. The config's reward stands in for its reward model, and "
    "the demo has no notebook.",
)
def datarus(config: Mapping[str, Any]) -> Settings:
    """Moves the reward from the tags' structure to the answer, along a cosine."""
    return {"reward": dict(name="structure_first", verifier=config.get("reward"))}


@paper(
    120,
    needs=("an era column", "answers that are months"),
    demo_settings=demos.on_task("dates", 150, "month_distance"),
    departs="The reward grows stricter over the last third of the run, and not in 50 steps. The "
    "demo does date arithmetic, and reads no news.",
)
def time_r1(config: Mapping[str, Any]) -> Settings:
    """Past events and then future ones, with a reward for near dates that grows stricter."""
    eras = [
        dict(name=era, subset=dict(era=dict(name="where", column="era", values=[era])))
        for era in ("past", "future")
    ]
    return {"reward": dict(name="month_distance"), "phases": eras}
