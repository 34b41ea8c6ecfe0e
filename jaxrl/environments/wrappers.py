"""Environments that change how another, the `inner` one, is played."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.environments.base import Advisers, Environment, Step
from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem

Make = Callable[[Any], Environment]


class _Wrapper:
    def _wrap(self, inner: Environment | None, instruction: str = "") -> None:
        self._inner: Any = inner
        self.instruction = (inner.instruction if inner else "") + instruction
        self.instant = inner.instant if inner else True
        if inner:
            self.stop_strings = inner.stop_strings
            self.inline, self.outside = inner.inline, inner.outside

    def _parsed(self, action: str) -> tuple[str, str] | None:
        """Its kind and its argument: by the inner `parse`, or else its first word and the rest."""
        if self._inner and hasattr(self._inner.made, "parse"):
            return self._inner.made.parse(action)
        return action.strip().partition(" ")[::2] if action.strip() else None

    def close(self) -> None:
        if self._inner:
            self._inner.close()


def _needed(make: Make, inner: Any) -> Environment:
    if not inner:
        raise JaxrlError("This recipe needs an environment to wrap. Set --config.environment.")
    return make(inner)


@dataclasses.dataclass
class Revised(_Wrapper):
    """The first turns are answered by `requests` that reveal nothing, such as to check the answer.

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

    def __post_init__(self) -> None:
        self._wrap(self.make(self.inner) if self.inner else None)
        self.moves = getattr(self._inner and self._inner.made, "moves", ())

    def reset(self) -> str:
        self._left, self._tried = list(self.requests), 0
        return self._inner.reset() if self._inner else ""

    def step(self, action: str) -> Step:
        if self._left:
            return Step(self._left.pop(0))
        if not self._inner:
            return Step("", terminated=True)
        if self._tried < self.tries and self._parsed(action) is None:
            self._tried += 1
            return Step(self.again, info={"asked_again": 1})
        self._tried = 0
        return self._inner.step(action)

    def expert(self) -> str:
        if self._inner:
            return self._inner.expert()
        return str(self.problem.solution or self.problem.answer)


@dataclasses.dataclass
class Patched(_Wrapper):
    """UI-S1: training follows an expert's trace, and a turn earns its likeness to the expert's.

    The trace is the columns `observations` and `actions`, or the inner environment's expert at
    play. After `patches` mismatches, the next ends the episode. Evaluation is live, if it can be.
    """

    problem: Problem
    make: Make
    evaluating: bool
    _: dataclasses.KW_ONLY
    inner: Any = None
    patches: int = 2
    patch: str = "(The action taken was: {action})\n"
    usual_reward = "environment"

    def __post_init__(self) -> None:
        self._wrap(self.make(self.inner) if self.inner else None)
        if not (self.inner or {"observations", "actions"} <= self.problem.columns.keys()):
            raise JaxrlError(
                "UI-S1 needs the columns `observations` and `actions`, or an environment with an "
                "`expert`. Set --config.environment."
            )

    def reset(self) -> str:
        self._turn = self._missed = 0
        return self._inner.reset() if self._inner else self.problem.columns["observations"][0]

    def step(self, action: str) -> Step:
        if self.evaluating and self._inner:
            return self._inner.step(action)
        true = self.expert()
        ours, theirs = self._parsed(action), self._parsed(true)
        missed, same_kind = ours != theirs, ours and theirs and ours[0] == theirs[0]
        likeness = 1.0 if not missed else 0.5 if same_kind else 0.1
        reward = 0.1 + 0.9 * likeness if ours else 0.0
        self._turn, self._missed = self._turn + 1, self._missed + missed
        if self._inner:
            observation, _, ended, cut, _ = self._inner.step(true)
        else:
            ended, cut = self._turn == len(self.problem.columns["actions"]), False
            observation = "" if ended else self.problem.columns["observations"][self._turn]
        shown = self.patch.format(action=true) + observation if missed else observation
        info = {"success": ended and not self._missed, "invalid": not ours, "missed": missed}
        return Step(shown, reward, ended, cut or self._missed > self.patches, info)

    def expert(self) -> str:
        return self._inner.expert() if self._inner else self.problem.columns["actions"][self._turn]


@dataclasses.dataclass
class Thinking(_Wrapper):
    """GTR: a turn is a thought, the `separator` and an action. Each step reports the right thought.

    That is the inner environment's `thought()`, or the thought as a `corrector` model rewrites it.
    """

    make: Make
    adviser: Advisers
    _: dataclasses.KW_ONLY
    inner: Any = None
    separator: str = "\nAction: "
    corrector: str = ""
    request: str = "Begin each turn with a thought, and then write a line `Action: ...`.\n"

    def __post_init__(self) -> None:
        self._wrap(_needed(self.make, self.inner), self.request)
        self._ask = self.adviser(self.corrector) if self.corrector else None
        if not (self._ask or hasattr(self._inner.made, "thought")):
            raise JaxrlError("GTR needs right thoughts. Name a model with environment.corrector.")

    def reset(self) -> str:
        self._history = self._inner.reset()
        return self._history

    def step(self, action: str) -> Step:
        thought, _, move = action.rpartition(self.separator)
        right = self._corrected(thought)
        step = self._inner.step(move)
        self._history += f"\n{move}\n{step.observation}"
        info = {"thought": right + self.separator, "sound": thought.strip() == right}
        return step._replace(info=step.info | info)

    def expert(self) -> str:
        return self._corrected("") + self.separator + self._inner.expert()

    def _corrected(self, thought: str) -> str:
        if not self._ask:
            return self._inner.made.thought()
        return self._ask(
            f"{self._inner.instruction}{self._history}\nA player now thinks: {thought!r}. Repeat "
            "that thought if it is right, and otherwise write a right one. Write nothing else."
        ).strip()


@dataclasses.dataclass
class Managed(_Wrapper):
    """Frozen `experts` read the dialogue, and each proposes a turn. The policy picks one."""

    make: Make
    adviser: Advisers
    draw: int
    _: dataclasses.KW_ONLY
    inner: Any = None
    experts: Sequence[str] = ()
    line: str = "\n{number}: {candidate}"
    request: str = "In each turn, give only the number of the best of the proposed replies.\n"
    usual_reward = "environment"

    def __post_init__(self) -> None:
        self._wrap(_needed(self.make, self.inner), self.request)
        names = self.experts.split(",") if isinstance(self.experts, str) else self.experts
        if not 2 <= len(names) <= 10:
            raise JaxrlError("A manager needs 2 to 10 models or functions in environment.experts.")
        self._experts, self.moves = list(map(self.adviser, names)), list("0123456789"[: len(names)])

    def reset(self) -> str:
        self._history = [self._inner.instruction + (first := self._inner.reset())]
        return first + self._proposals()

    def step(self, action: str) -> Step:
        if (choice := action.strip()[:1]) not in self.moves:
            # If it were free, its Q would be near the best, and sampling would try little else.
            return Step("?", -1.0, info={"invalid": True})
        step = self._inner.step(said := self._candidates[int(choice)])
        self._history += [said, step.observation]
        shown = "" if step.terminated or step.truncated else self._proposals()
        return step._replace(observation=step.observation + shown)

    def expert(self) -> str:
        """It has no preference, so a warm start teaches only what the choices are."""
        return self.moves[hash((self.draw, len(self._history))) % len(self.moves)]

    def _proposals(self) -> str:
        self._candidates = [ask("\n".join(self._history)).strip() for ask in self._experts]
        return "".join(
            self.line.format(number=n, candidate=c) for n, c in enumerate(self._candidates)
        )
