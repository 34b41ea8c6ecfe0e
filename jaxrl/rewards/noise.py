"""Verifiers that err: making one, and appealing against one."""

import random
from typing import Any

from jaxrl.episode import Episode, Prompt, Verdict
from jaxrl.errors import Unscorable
from jaxrl.problem import Problem
from jaxrl.rewards.grader import Moment
from jaxrl.rewards.routes import verdicts_of


def _verdict(verifier: Any, completion: str, problem: Problem) -> Verdict:
    episode = Episode(Prompt(problem, [], 0), 0, [], completion)
    (verdict,) = verdicts_of(verifier, [episode], Moment())
    if verdict.fault:
        raise Unscorable(verdict.fault.partition(": ")[2])
    return verdict


def _chance(purpose: str, completion: str, problem: Problem) -> float:
    """From 0 to 1, and the same whenever it is asked for, so that a resumed run repeats."""
    return random.Random(ascii((purpose, problem.prompt, completion))).random()


def noisy(
    completion: str,
    problem: Problem,
    *,
    verifier: Any = None,
    false_accepts: float = 0.1,
    false_rejects: float = 0.2,
) -> dict[str, float] | None:
    """1 or 0, flipped at these rates, for studying noise. Accuracy stays the verifier's."""
    if (verdict := _verdict(verifier, completion, problem)).reward is None:
        return None
    flipped = _chance("flip", completion, problem) < (false_accepts, false_rejects)[verdict.correct]
    return {"reward": verdict.correct != flipped, "correct": verdict.correct}


def appealed(
    completion: str,
    problem: Problem,
    *,
    verifier: Any = None,
    judge: Any = None,
    share: float = 0.25,
) -> dict[str, float] | None:
    """The verifier's reward. A better one, the `judge`, reviews this share of its rejections.

    The extra "overturned" adds up to an estimate of how many of all rejections were false.
    """
    if (verdict := _verdict(verifier, completion, problem)).reward is None:
        return None
    heard = verdict.reward <= 0 and _chance("appeal", completion, problem) < share
    overturned = 1 / share if heard and _verdict(judge, completion, problem).correct else 0.0
    return {"reward": verdict.reward, "correct": verdict.correct, "overturned": overturned}
