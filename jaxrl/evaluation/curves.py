"""A run's metric as a curve over what the run has spent."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.training.budget import seconds_of, tokens_of

Lines = Sequence[Mapping[str, Any]]


def spent(lines: Lines, budget: str) -> list[float]:
    """Returns how much of the budget had been spent by the end of each logged step."""
    if budget == "steps":
        return [max(line["step"], 0) for line in lines]
    return list(itertools.accumulate(map(tokens_of if budget == "tokens" else seconds_of, lines)))


def logged(lines: Lines, metric: str) -> dict[int, float]:
    """Returns the metric's finite values from the warm start's end on, by the index of the line."""
    values = {index: line.get(metric) for index, line in enumerate(lines) if line["step"] >= 0}
    return {i: x for i, x in values.items() if isinstance(x, int | float) and math.isfinite(x)}


@dataclasses.dataclass(frozen=True)
class Curve:
    """Straight lines between a run's scores, flat before the first and after the last.

    Attributes:
        fallback: If the run diverged, its score from there on.
    """

    lines: Lines
    metric: str
    fallback: float | None = None

    @property
    def scores(self) -> list[float]:
        return list(logged(self.lines, self.metric).values())

    @property
    def diverged(self) -> bool:
        return self.fallback is not None

    @property
    def final(self) -> float:
        return self.scores[-1] if self.fallback is None else self.fallback

    def end(self, budget: str) -> float:
        return spent(self.lines, budget)[-1] if self.lines else 0

    def points(self, budget: str) -> list[tuple[float, float]]:
        """Returns what had been spent at each logged score, with that score."""
        costs = spent(self.lines, budget)
        return [(costs[index], x) for index, x in logged(self.lines, self.metric).items()]

    def area(self, budget: str, end: float) -> float:
        """Returns the mean height from 0 to `end`, which is above 0."""
        if not (points := self.points(budget)):
            return self.final
        if points[0][0] < (idle := self._surveyed(budget)):
            points.insert(1, (idle, points[0][1]))
        costs, scores = np.array(points).T
        alive = min(end, self.end(budget)) if self.diverged else end
        knots = np.array([0, *costs[costs < alive], alive])
        heights = [scores[0], *scores[costs < alive], np.interp(alive, costs, scores)]
        return float((np.trapezoid(heights, knots) + self.final * (end - alive)) / end)

    def _surveyed(self, budget: str) -> float:
        """Returns what had been spent when a survey in the first step ended, or else 0.

        The step logs the survey's cost with its own, which is taken to be a median step's.
        """
        first = next((n for n, line in enumerate(self.lines) if line["step"] == 1), None)
        if first is None or not self.lines[first].keys() & {"seconds/survey", "sft/seconds/survey"}:
            return 0
        costs = spent(self.lines, budget)[first:]
        return costs[0] - float(np.median(np.diff(costs))) if costs[1:] else 0
