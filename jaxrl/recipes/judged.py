"""Papers in which a judge gives the reward, or in which the policy learns to judge."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, tuned, unpaid
from jaxrl.recipes.staged import IMITATE_SUCCESSES
from jaxrl.recipes.verified import routed_by_format

_JUDGE = ("a judge",)
_RUBRICS = demos.on_task("digit_rubrics", 24, train=60) | demos.judged_by("quoting")
_GUESSED = dict(template="{prompt}{attempt}?", words=["y", "n"])


@paper(
    30,
    needs=_JUDGE,
    demo_settings=demos.WARM | demos.judged_by("rating"),
    departs="Our reading of the abstract. The rated replies are the policy's own, at each step, "
    "and the better half is paired with the worse. `rewards.rating.task` words the preference. "
    + demos.SCRIPTED,
)
def code_ultrafeedback(config: Mapping[str, Any]) -> Settings:
    """A judge rates replies from 1 to 5, and those that differ become pairs for DPO."""
    return unpaid(config) | tuned("rewards.rating", "llm_judge", low=1.0, high=5.0) | _paired(0.25)


def _paired(gap: float) -> Settings:
    return {
        "rollout.method": dict(name="gap_pairs", gap=gap),
        "advantage": dict(name="none"),
        "loss.policy": dict(name="dpo"),
    }


@paper(
    67,
    status="text only",
    needs=("a structure column", "a judge that translates"),
    demo_settings=demos.FORMS | demos.judged_by("translator"),
    departs="Pairs are sampled at each step. Items are compared as text. " + demos.SCRIPTED,
)
def geodpo(config: Mapping[str, Any]) -> Settings:
    """Translates each description back, and learns by DPO from those whose scores are far apart."""
    return unpaid(config) | {"rewards.round_trip": dict(name="round_trip")} | _paired(0.3)


@paper(
    35,
    needs=("a rubric column", *_JUDGE),
    demo_settings=_RUBRICS,
    departs="The formulas are ours, and have no terms for pairs of criteria. Returns diminish only "
    "where `reward.top` asks for grades, and not for a yes or no. " + demos.SCRIPTED,
)
def rubicon(config: Mapping[str, Any]) -> Settings:
    """Rubrics with vetoes, diminishing returns and a stretched top, on middling prompts."""
    return {
        "reward": dict(name="rubric_points", saturate=True, power=2.0),
        "subset.middling": dict(name="reward_band"),
    }


@paper(
    72,
    needs=_JUDGE,
    demo_settings=demos.WARM | demos.judged_by("quoting"),
    departs="From a secondary account. Criteria are drawn up for each group. The answer is the "
    "strong model's, and only an exact repeat is an overlap. " + demos.SCRIPTED,
)
def rrd(config: Mapping[str, Any]) -> Settings:
    """Splits coarse criteria into finer ones, drops misleading ones, and whitens their weights."""
    return unpaid(config) | {"rewards.rubric": dict(name="grown_rubric")}


@paper(
    101,
    status="text only",
    needs=(*_JUDGE, "an encoder", "a topic column"),
    demo_settings=demos.phrased("digit_topics", 60, "final_answer")
    | demos.judged_by("lenient")
    | {"rewards.embedding.model": "letters"},
    departs="Every answer goes to the judge and to the encoder. " + demos.SCRIPTED,
)
def medix_r1(config: Mapping[str, Any]) -> Settings:
    """A judge's yes or no, a cosine to the answer, the format, and naming the kind of input."""
    return (
        unpaid(config)
        | tuned("rewards.embedding", "near_answer", weight=0.9 * 0.375)
        | {
            "rewards.judge": dict(name="llm_judge", weight=0.9 * 0.575),
            "rewards.topic": dict(name="opens_with_topic", weight=0.9 * 0.05),
            "rewards.format": dict(name="marked", weight=0.1),
        }
    )


@paper(
    184,
    status="text only",
    needs=("a format column", *_JUDGE),
    demo_settings=demos.on_task("question_formats", 70) | demos.judged_by("lenient"),
    departs="Our reading of the abstract. " + demos.SCRIPTED,
)
def wethink(config: Mapping[str, Any]) -> Settings:
    """Rules where an answer can be checked, and a judge where the `format` is "open"."""
    return routed_by_format(config, open="llm_judge")


@paper(
    103,
    needs=("a format column", "rubrics", *_JUDGE),
    demo_settings=demos.phrased("tables", 70, described=True) | demos.judged_by("quoting"),
    departs="Our reading of the abstract. The demo's queries run once, and not as an agent's "
    "tools. " + demos.SCRIPTED,
)
def tablegpt_r1(config: Mapping[str, Any]) -> Settings:
    """Queries are run, and an open question goes to a judge with its criteria."""
    return routed_by_format(config, open="rubric_points")


@paper(
    232,
    needs=_JUDGE,
    demo_settings=demos.THOUGHTS | demos.judged_by("consistent"),
    departs="Our reading of the abstract, without its benchmark. " + demos.SCRIPTED,
)
def mentrasuite(config: Mapping[str, Any]) -> Settings:
    """Adds a judge's reward for reasoning that does not contradict itself."""
    task = "Is the reply's reasoning free of contradictions, with itself and with its conclusion?"
    return {"rewards.consistent": dict(name="llm_judge", task=task, reference=False, weight=0.5)}


@paper(
    251,
    demo_settings=demos.VERDICTS
    | {"rewards.own": dict(template="{prompt}{completion}?", choices=["n", "y"])},
    departs="It reads the policy's logits. `llm_judge` with `judge=policy` and `high=100` has it "
    "write a score, as in the paper. The demo does not translate.",
)
def ssr_zero(config: Mapping[str, Any]) -> Settings:
    """The policy judges its own completions, with no reference."""
    return unpaid(config) | tuned("rewards.own", "judge_chance", judge="policy", reference=False)


@paper(
    260,
    needs=("prompts that show replies, with the best one's number as the answer",),
    demo_settings=demos.on_task("digit_judgements", 70) | {"eval.probes.votes.problems": 100},
    departs="The cold start keeps every right judgement, with no hints. Replies are not shuffled "
    "between votes. `models.reward` guides the vote if it is given, and is not trained.",
)
def spct(config: Mapping[str, Any]) -> Settings:
    """A judge learns to score the best reply highest, and its sampled scores are summed."""
    phases = [dict(name="rejective", share=0.2, **IMITATE_SUCCESSES), dict(name="rl", share=0.8)]
    return {"reward": dict(name="ranks_best"), "phases": phases} | tuned(
        "eval.probes.votes", "voted_scores"
    )


@paper(
    198,
    demo_settings=demos.VERDICTS | tuned("rollout.method", "with_critiques", **_GUESSED),
    departs="The solutions to criticize are the policy's own. The demo has no code.",
)
def critique_coder(config: Mapping[str, Any]) -> Settings:
    """A fifth of the groups criticize a solution, and earn 1 for the right verdict."""
    return tuned("rollout.method", "with_critiques")


@paper(
    211,
    demo_settings=demos.VERDICTS
    | tuned(
        "rollout.method", "helpful_critiques", revision="{attempt}?{critique}>{prompt}", **_GUESSED
    ),
    departs="Only the last verdict counts. Its stages are of equal length, and have no KL. In the "
    "first, the critic judges its own attempts. In the second, `models.actor` attempts and "
    "revises, or else the critic's frozen copy does.",
)
def critique_rl(config: Mapping[str, Any]) -> Settings:
    """Trains a critic for right verdicts, and then also for how well an actor revises."""
    wording = {
        k: v
        for k, v in config.get("rollout", {}).get("method", {}).items()
        if k in ("template", "words")
    }
    first = dict(name="with_critiques", share=1.0, miss=-1.0, **wording)
    return tuned("rollout.method", "helpful_critiques") | {
        "advantage": dict(name="rloo"),
        "delayed": dict(name="fixed"),
        "phases": [dict(name="verdicts", rollout=dict(method=first)), dict(name="help")],
    }
