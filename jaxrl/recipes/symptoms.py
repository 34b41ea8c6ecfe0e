"""What goes wrong in RL, the words for it, how metrics show it, and what claims to treat it."""

import dataclasses
from collections.abc import Callable, Mapping

from jaxrl.evaluation import diagnostics


@dataclasses.dataclass(frozen=True)
class Symptom:
    """A symptom and its remedies.

    Attributes:
        words: Other ways in which people say it.
        recipes: Those whose papers claim to treat it, the most direct first.
        test: Returns the evidence in a run's metrics. It is None if they cannot show it.
        scales: Plain remedies, each a config key and what to multiply it by.
        metric: What to judge the remedies by, if not held-out accuracy.
    """

    name: str
    words: tuple[str, ...]
    recipes: tuple[str, ...]
    test: Callable[[diagnostics.History], str] | None = None
    scales: Mapping[str, float] = dataclasses.field(default_factory=dict)
    metric: str = ""


SYMPTOMS = (
    Symptom(
        "answers too long",
        ("length grows", "length explodes", "length bias", "verbose", "overthinking", "rambling"),
        ("self_guided_efficiency", "laser", "dr_grpo", "rorecomp", "siri", "effireasontrans"),
        diagnostics.growing_length,
        metric="eval/length",
    ),
    Symptom(
        "answers cut off",
        ("truncated", "truncation", "overlong", "hits the token limit", "never stops"),
        ("dapo", "laser", "self_guided_efficiency", "verltool"),
        diagnostics.truncation,
        scales={"rollout.max_new_tokens": 2},
        metric="eval/truncated",
    ),
    Symptom(
        "every group fails",
        ("too hard", "all wrong", "zero reward", "sparse reward", "no signal", "zero advantage"),
        ("ghpo", "seele", "dapo", "arpo", "rl_plus", "ampo", "relift", "adcl_egsr", "scrl", "sari"),
        diagnostics.failed_groups,
    ),
    Symptom(
        "every group is solved",
        ("too easy", "all right", "all correct", "saturated", "no signal", "zero advantage"),
        ("dapo", "pass_rate_filter", "self_filter", "pcl", "cures", "drive", "eva"),
        diagnostics.solved_groups,
    ),
    Symptom(
        "entropy collapses",
        ("entropy falls", "entropy drops", "mode collapse", "no exploration", "low diversity"),
        ("clip_cov", "w_reinforce", "confucius", "cure", "dapo", "prorl", "rover", "curiosity"),
        diagnostics.entropy_collapse,
    ),
    Symptom(
        "updates are stale or clipped",
        ("stale", "staleness", "off-policy", "clipping", "clip fraction", "sampler mismatch"),
        ("cispo", "gspo", "sapo", "decoupled_ppo", "truncated_is"),
        diagnostics.stale_updates,
    ),
    Symptom(
        "sources waste samples",
        ("wasted samples", "mixed difficulty", "data mixture", "sample efficiency"),
        ("dump", "sec", "pass_rate_filter", "dapo", "pcl", "alp_gmm", "modomodo"),
        diagnostics.wasted_sources,
    ),
    Symptom(
        "reward rises but accuracy does not",
        ("reward hacking", "overfitting", "overoptimization", "does not generalize"),
        ("prorl", "nlpo", "grpo_care", "prm_clip_delta", "co_reward"),
        diagnostics.reward_without_accuracy,
    ),
    Symptom(
        "RL does harm",
        ("accuracy falls", "accuracy drops", "gets worse", "forgetting", "regression"),
        ("self_filter", "nlpo", "rl_plus", "sasr", "kdrl"),
        diagnostics.harm,
        scales={"optimizer.learning_rate": 0.3},
    ),
    Symptom(
        "training is unstable",
        ("instability", "diverges", "training collapses", "NaN", "loss spikes", "gradient spikes"),
        ("gspo", "sapo", "lite_ppo", "prorl", "truncated_is"),
        diagnostics.instability,
        scales={"optimizer.learning_rate": 0.3},
    ),
    Symptom(
        "noisy verifier",
        ("noisy reward", "label noise", "false negatives", "false positives", "wrong labels"),
        ("noisy_verifier", "qwenlong", "rrd"),
    ),
    Symptom(
        "no answers to check",
        ("no labels", "unlabelled", "unlabeled", "no ground truth", "no verifier", "open-ended"),
        ("majority_vote", "ttrv", "co_reward", "format_length", "ssr_zero", "trapo", "rrd"),
    ),
    Symptom(
        "credit over many steps",
        ("credit assignment", "long horizon", "delayed reward", "multi-turn", "step rewards"),
        ("turn_credit", "tree_rl", "ppo", "pav", "prm_clip_delta", "archer", "renorm", "scrl"),
    ),
)
