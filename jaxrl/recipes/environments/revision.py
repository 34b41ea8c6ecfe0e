"""Papers in which the policy revises its own answer: RCI and SCoRe."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.environments.base import Step
from jaxrl.episode import Episode, Finish, Verdict
from jaxrl.problem import Problem
from jaxrl.recipes.base import PIECES, around, paper
from jaxrl.recipes.environments.shared import (
    MENU_DEMO,
    MENUS,
    ROOMY,
    Make,
    Wrapper,
    game_paper,
    wrap_demo,
    wrap_environment,
)
from jaxrl.rewards.grader import RewardContext
from jaxrl.rewards.routes import verdicts_of
from jaxrl.rewards.turns import by_turns


@PIECES.add("environment", "revised")
@dataclasses.dataclass
class Revised(Wrapper):
    """Answers the first turns with fixed `requests`, such as to check the answer and try again.

    With no inner environment, the turn after them is the last. With one, play begins there, and an
    action outside its grammar is asked for `again`, up to `tries` times.
    """

    problem: Problem
    make: Make
    _: dataclasses.KW_ONLY
    inner: Any = None
    requests: Sequence[str] = ("\nThere may be an error above. Check it, and answer again.\n",)
    again: str = "\nThat is not a valid action. Give one.\n"
    tries: int = 0
    moves = property(Wrapper.inner_moves)

    def __post_init__(self) -> None:
        self._wrap(self.make(self.inner) if self.inner else None)

    def reset(self) -> str:
        self._left, self._tried = list(self.requests), 0
        return self._inner.reset() if self._inner else ""

    def step(self, action: str) -> Step:
        if self._left:
            return Step(self._left.pop(0))
        if not self._inner:
            return Step("", terminated=True)
        if self._tried < self.tries and self._parse_action(action) is None:
            self._tried += 1
            return Step(self.again, info={"asked_again": 1})
        self._tried = 0
        return self._inner.step(action)

    def expert(self) -> str:
        if self._inner:
            return self._inner.expert()
        return str(self.problem.solution or self.problem.answer)


@PIECES.add("reward")
def two_scores(
    episodes: Sequence[Episode],
    moment: RewardContext,
    progress: float,
    *,
    verifier: Any = None,
    first: float = 1.0,
    bonus: float = 0.0,
    until: float = 0.0,
) -> list[Verdict]:
    """Grades the first and the last attempt, and adds `bonus` times the gain between them.

    Before the share `until` of the run, only the last attempt's own score counts, as in SCoRe.
    """
    early = progress < until

    def verdicts(turn: int) -> list[Verdict]:
        alone = [dataclasses.replace(e, text=(e.actions or [""])[turn]) for e in episodes]
        return verdicts_of(verifier, alone, moment)

    def one(episode: Episode, before: Verdict, after: Verdict) -> Verdict:
        if before.reward is None or after.reward is None:
            return before if before.reward is None else after
        whole = episode.finish == Finish.STOPPED
        old, new, right = before.reward, after.reward * whole, after.correct and whole
        between = [0.0] * max(len(episode.actions) - 2, 0)
        rewards = (
            [0.0, *between, new] if early else [first * old, *between, new + bonus * (new - old)]
        )
        changes = dict(mended=right > before.correct, spoilt=right < before.correct)
        return by_turns(episode, rewards, right, first_attempt=before.correct, **changes)

    return list(map(one, episodes, verdicts(0), verdicts(-1)))


def _two_scores(config: Mapping[str, Any], **settings: Any) -> Settings:
    """Wraps the reward in `two_scores` once. A nested one would read the last attempt twice."""
    given = config.get("reward")
    if isinstance(given, dict) and given.get("name") == "two_scores":
        return {"reward": given | settings}
    return around(config, "two_scores", **settings)


_RCI = ("\nFind the faults in that.\n", "\nNow write it again, without those faults.\n")


@game_paper(
    221,
    wrap_demo(
        MENUS | ROOMY | {"stages[0].steps": 15, "tools.turns": 14},
        "revised",
        requests=["f", "i"],
        again="r",
    ),
    evaluates=True,
    departs="No weights change. With no environment, the last revision is the answer. It never "
    "stops early on the gold answer. " + MENU_DEMO,
)
def rci(config: Mapping[str, Any]) -> Settings:
    """Has the model criticize and rewrite its plan, and asks again after invalid actions."""
    changes = wrap_environment(config, "revised", requests=list(_RCI), tries=3)
    if "inner" not in changes["environment"]:
        changes |= _two_scores(config, first=0.0)
    return changes | {"optimizer.learning_rate": 0.0}


@paper(
    227,
    demo="second_try",
    departs="From a reimplementation. Each attempt has a baseline of its own, from its group.",
)
def score(config: Mapping[str, Any]) -> Settings:
    """Trains a second attempt while KL holds the first, then both with a bonus for progress."""
    held = dict(name="kl_penalty", weight=0.1, over="first_turn")
    return (
        wrap_environment(config, "revised")
        | _two_scores(config, first=1.0, bonus=10.0, until=0.5)
        | {
            "advantage": dict(name="turn_returns", gamma=0.0, scale=False),
            "loss.kl": dict(name="kl_penalty", weight=0.01),
            "phases": [dict(name="revision", loss=dict(held=held)), dict(name="both")],
        }
    )
