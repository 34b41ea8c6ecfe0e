"""Tests of a run's metrics. Each returns its evidence in a sentence, or "" if it finds none."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.training import health
from jaxrl.training.health import Line

# In fewer RL steps, a trend cannot be told from noise.
FEWEST_STEPS = 20


class Finding(NamedTuple):
    """A symptom that a run shows.

    Attributes:
        remedies: The arms that `command` tests against the run's own config.
        command: A `jaxrl compare` command, quoted for the shell, or "" if there can be none.
        note: Why there is no command.
    """

    symptom: str
    evidence: str
    remedies: list[str]
    command: str
    note: str


def _values(lines: Sequence[Line], key: str) -> list[float]:
    return [x for line in lines if (x := line.get(key)) is not None and math.isfinite(x)]


def _mean(lines: Sequence[Line], key: str) -> float:
    """Without a value it is NaN, which fails every comparison, so that a test stays silent."""
    return statistics.fmean(_values(lines, key) or [math.nan])


def _span(lines: Sequence[Line]) -> str:
    return f"steps {lines[0]['step']} to {lines[-1]['step']}"


def _gain(before: Line, after: Line) -> tuple[float, float]:
    """Returns the gain in held-out accuracy, and its standard error as if they were unpaired."""
    scores = [(line["eval/accuracy"], line.get("eval/problems", 1)) for line in (before, after)]
    return scores[1][0] - scores[0][0], math.sqrt(sum(p * (1 - p) / n for p, n in scores))


@dataclasses.dataclass(frozen=True)
class History:
    """A run's RL steps, its evaluations from step 0 on, and its config."""

    steps: Sequence[Line]
    evaluations: Sequence[Line]
    config: Mapping[str, Any]

    @classmethod
    def of(cls, metrics: Sequence[Line], config: Mapping[str, Any]) -> "History":
        scored = [x for x in metrics if x["step"] >= 0 and x.get("eval/accuracy") is not None]
        return cls([line for line in metrics if "reward" in line], scored, config)

    def part(self, start: float, end: float) -> Sequence[Line]:
        """Returns the steps between two shares of the run."""
        return self.steps[int(start * len(self.steps)) : int(end * len(self.steps))]

    @property
    def evaluated_late(self) -> bool:
        """Whether two evaluations span most of the steps. In a run under way, they may not."""
        return len(self.evaluations) > 1 and (
            self.evaluations[-1]["step"] >= self.part(0.75, 1)[0]["step"]
        )


def growing_length(run: History) -> str:
    """Length has grown by half and by 8 tokens, and accuracy by under 2 points."""
    early, late = run.part(0, 0.25), run.part(0.75, 1)
    before, after = _mean(early, "length"), _mean(late, "length")
    if run.evaluated_late:
        kind, scores = "held-out", [run.evaluations[n]["eval/accuracy"] for n in (0, -1)]
    else:
        kind, scores = "training", [_mean(part, "accuracy") for part in (early, late)]
    if not (after >= 1.5 * before and after >= before + 8 and scores[1] < scores[0] + 0.02):
        return ""
    return (
        f"Completions grew from {before:,.0f} tokens in {_span(early)} to {after:,.0f} in "
        f"{_span(late)}, while {kind} accuracy went from {scores[0]:.1%} to {scores[1]:.1%}."
    )


def truncation(run: History) -> str:
    """The run's own warning, over its last quarter."""
    late = run.part(0.75, 1)
    return health.step_warnings(late, {line["stage"]: False for line in late}).get("length", "")


def _idle_groups(run: History, lowest: float, highest: float) -> str:
    """Over the last half, 70% of the groups had no advantage, at an accuracy in this range."""
    if run.config.get("advantage", {}).get("name") == "none":
        return ""
    late = run.part(0.5, 1)
    # A step whose gates admit nothing logs no advantages.
    useful = (x.get("admitted", 1) * (1 - x.get("advantage/zero", 0)) for x in late)
    idle, accuracy = 1 - statistics.fmean(useful), _mean(late, "accuracy")
    if not (idle >= 0.7 and lowest <= accuracy <= highest):
        return ""
    return (
        f"In {_span(late)}, {accuracy:.1%} of the completions were right, and {idle:.0%} had no "
        "advantage or were filtered out."
    )


def failed_groups(run: History) -> str:
    return _idle_groups(run, 0, 0.15)


def solved_groups(run: History) -> str:
    return _idle_groups(run, 0.85, 1)


def entropy_collapse(run: History) -> str:
    """Entropy is down to a quarter, and accuracy has stalled. A solved task lowers it too."""
    early, middle, late = run.part(0, 0.1), run.part(0.5, 0.75), run.part(0.75, 1)
    before, after = _mean(early, "entropy"), _mean(late, "entropy")
    accuracy = _mean(late, "accuracy")
    stalled = accuracy < min(_mean(middle, "accuracy") + 0.02, 0.8)
    if run.evaluated_late:
        # A curriculum can hold training accuracy level while the model improves.
        halfway = [x for x in run.evaluations if x["step"] <= middle[0]["step"]] or run.evaluations
        gain, error = _gain(halfway[-1], run.evaluations[-1])
        stalled &= gain <= 2 * error and run.evaluations[-1]["eval/accuracy"] < 0.9
    if not (stalled and after < before / 4):
        return ""
    return (
        f"Entropy fell from {before:.2g} nats in {_span(early)} to {after:.2g} in {_span(late)}, "
        f"and training accuracy has stalled at {accuracy:.1%}."
    )


def stale_updates(run: History) -> str:
    """Over the last half, a tenth of the tokens were clipped, or they were 4 steps old."""
    late, found = run.part(0.5, 1), []
    # A narrow clip of whole sequences is meant to catch many of them.
    by_token = run.config.get("loss", {}).get("policy", {}).get("level", "token") == "token"
    if by_token and (clipped := _mean(late, "clip_fraction")) >= 0.1:
        found.append(f"{clipped:.0%} of the tokens were clipped")
    if (age := _mean(late, "staleness")) >= 4:
        found.append(f"the mean token was {age:.1f} steps old")
    return f"In {_span(late)}, {' and '.join(found)}." if found else ""


def wasted_sources(run: History) -> str:
    """Held-out scores show idle sources or, as not all may be held out, the groups do."""
    if found := _idle_sources(run):
        return found
    count = len({key for line in run.steps for key in line if key.startswith("curriculum/prob/")})
    if count < 2 or not (found := _idle_groups(run, 0.15, 0.85)):
        return ""
    return f"{found} So most draws from the {count} sources were too easy or too hard."


def _idle_sources(run: History) -> str:
    """Half of the draws go to sources that stayed under 10% or over 90%, while others did not."""
    if not run.evaluated_late:
        return ""
    keys = [key for key in run.evaluations[-1] if key.startswith("eval/accuracy/")]
    scores = {key.removeprefix("eval/accuracy/"): _values(run.evaluations, key) for key in keys}
    hard = [source for source, own in scores.items() if own and max(own) < 0.1]
    easy = [source for source, own in scores.items() if own and min(own) > 0.9]
    late = run.part(0.5, 1)
    share = sum(sum(_values(late, f"curriculum/prob/{s}")) for s in hard + easy) / len(late)
    if share < 0.5 or len(hard + easy) == len(scores):
        return ""
    kinds = [(hard, "stayed under 10%"), (easy, "stayed over 90%")]
    counts = " and ".join(f"{len(found)} {kind}" for found, kind in kinds if found)
    return (
        f"Of {len(scores)} sources, {counts} in held-out accuracy. They got {share:.0%} of the "
        f"draws in {_span(late)}."
    )


def reward_without_accuracy(run: History) -> str:
    """The reward rose by 0.1 and 4 standard errors, and held-out accuracy by under a point."""
    early, late = (_values(run.part(*part), "reward") for part in ((0, 0.25), (0.75, 1)))
    if not (run.evaluated_late and early[1:] and late[1:]):
        return ""
    before, after = statistics.fmean(early), statistics.fmean(late)
    error = math.sqrt(sum(statistics.variance(x) / len(x) for x in (early, late)))
    first, last = (run.evaluations[n]["eval/accuracy"] for n in (0, -1))
    if after - before < max(0.1, 4 * error) or last >= min(first + 0.01, 0.9):
        return ""
    return (
        f"The training reward rose from {before:.3g} in the first quarter to {after:.3g} in the "
        f"last, while held-out accuracy went from {first:.1%} to {last:.1%}."
    )


def harm(run: History) -> str:
    """The run's own warning, if the loss is over 2 standard errors."""
    if not (warning := health.decline(run.evaluations)):
        return ""
    gain, error = _gain(run.evaluations[0], run.evaluations[-1])
    return warning[0].upper() + warning[1:] if gain < -2 * error else ""


def instability(run: History) -> str:
    """Updates were not finite, or accuracy rose and then fell, by 10 points and 3 errors each."""
    if skipped := [line for line in run.steps if line.get("skipped")]:
        return (
            f"The loss or the gradient was not finite in {len(skipped)} of {len(run.steps)} steps, "
            f"first in step {skipped[0]['step']}."
        )
    if not run.evaluations:
        return ""
    first, last = run.evaluations[0], run.evaluations[-1]
    best = max(run.evaluations, key=lambda line: line["eval/accuracy"])
    if any(gap < max(0.1, 3 * error) for gap, error in (_gain(first, best), _gain(last, best))):
        return ""
    return (
        f"Held-out accuracy rose to {best['eval/accuracy']:.1%} at step {best['step']}, and fell "
        f"to {last['eval/accuracy']:.1%} by step {last['step']}."
    )
