"""Parallel-R1's reward, which pays now and then for thinking along several paths."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from jaxrl.episode import Episode, Verdict
from jaxrl.rewards.grader import Moment
from jaxrl.rewards.routes import repriced

_TAG = re.compile("</?(?:Parallel|Path|Summary)>")
_SECTIONS = re.compile("(<Parallel>(<Path></Path>){2,}</Parallel><Summary></Summary>)+")


def form_of(text: str) -> bool | None:
    """Whether its parallel sections are well formed, or None if it has none."""
    return bool(_SECTIONS.fullmatch(tags)) if (tags := "".join(_TAG.findall(text))) else None


def alternating(right: bool, form: bool | None, step: int, cycle: int, plain: int) -> float:
    if (step - 1) % cycle < plain:
        return 1.0 if right else -1.0
    return {True: 1.2, None: 1.0, False: -1.0}[form] if right else -1.0


def parallel_bonus(
    episodes: Sequence[Episode],
    moment: Moment,
    *,
    verifier: Any = None,
    cycle: int = 10,
    plain: int = 8,
    required_until: float = 0.0,
) -> list[Verdict]:
    """In each `cycle` of steps, the first `plain` pay for accuracy alone.

    Up to the share `required_until` of the run, only a right answer with a section earns anything.
    """

    def priced(episode: Episode, verdict: Verdict) -> Verdict:
        form, place = form_of(episode.text), episode.text.find("<Parallel>")
        reward = alternating(verdict.correct, form, max(moment.step, 1), cycle, plain)
        if moment.progress < required_until:
            reward = 1.0 if verdict.correct and form else -1.0
        extras = {"parallel": float(bool(form))}
        extras |= {"parallel_at": place / len(episode.text)} if form else {}
        return dataclasses.replace(verdict, reward=reward, extras=verdict.extras | extras)

    return repriced(verifier, episodes, moment, priced)
