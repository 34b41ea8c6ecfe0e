"""Warns of a run that is not learning what its user hopes."""

import collections
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Line = Mapping[str, Any]
_WINDOW = 5


def _has_signal(line: Line, advantages: bool) -> bool:
    """A KL or an entropy term has a gradient even where every advantage is 0."""
    if "critic/loss" in line and not line["learning_rate"]:
        return True  # The critic is warming up.
    return bool(line.get("gradient_norm")) and not (advantages and line.get("advantage/zero") == 1)


def step_warnings(steps: Sequence[Line], advantages: Mapping[str, bool]) -> dict[str, str]:
    """By kind, for some RL steps. `advantages` says which stages learn from them."""
    found: dict[str, str] = {}
    if not steps:
        return found
    span = f"steps {steps[0]['step']} to {steps[-1]['step']}"
    if not any(_has_signal(line, advantages[line["stage"]]) for line in steps):
        rewards = [x for line in steps if (x := line["reward"]) is not None and x == x]
        mean = f"The mean reward was {statistics.mean(rewards):.3g}. " if rewards else ""
        found["signal"] = (
            f"there was no learning signal in {span}: no completion did better than another of "
            f"its group. {mean}Read samples.jsonl, to see whether the reward reads the replies "
            "rightly, and whether the problems are too hard or too easy."
        )
    if (cut := statistics.mean(line["truncated"] for line in steps)) > 0.5:
        found["length"] = (
            f"{cut:.0%} of the completions in {span} were cut off at the limit. Raise "
            "rollout.max_new_tokens, or check that the model ends its turns (data.chat)."
        )
    return found


def decline(metrics: Sequence[Line]) -> str:
    """Says so if held-out accuracy ends below where RL began."""
    scores = {x["step"]: x["eval/accuracy"] for x in metrics if x.get("eval/accuracy") is not None}
    if 0 not in scores or (last := scores[max(scores)]) >= scores[0]:
        return ""
    best = max(scores, key=scores.__getitem__)
    return (
        f"held-out accuracy ended below its start, at {last:.1%} against {scores[0]:.1%}. It was "
        f"best at step {best}, with {scores[best]:.1%}."
    )


class Health:
    """A monitor that gives each warning when it first holds, and at the end if it still does."""

    def __init__(self, advantages: Mapping[str, bool], note: Callable[[str], None]):
        self._advantages, self._note = advantages, note
        self._recent: collections.deque[Line] = collections.deque(maxlen=_WINDOW)
        self._said: dict[str, int] = {}

    def record(self, line: Line) -> None:
        if "reward" not in line:
            return
        self._recent.append(line)
        if len(self._recent) == _WINDOW:
            for kind, warning in step_warnings(self._recent, self._advantages).items():
                if kind not in self._said:
                    self._said[kind] = line["step"]
                    self._note(f"Warning: {warning}")

    def conclude(self, metrics: Sequence[Line], best_kept: bool) -> None:
        steps = [line for line in metrics if "reward" in line][-_WINDOW:]
        for kind, warning in step_warnings(steps, self._advantages).items():
            if self._said.get(kind, -math.inf) < steps[0]["step"]:
                self._note(f"Warning: {warning}")
        if warning := decline(metrics):
            self._note(
                f"Warning: {warning}" + " Export those weights with --step=best." * best_kept
            )

    def close(self) -> None:
        pass
