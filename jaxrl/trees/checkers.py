"""Formal systems. A search with a checker shows the policy only the state that is to be proved."""

import re
from typing import Protocol


class Checker(Protocol):
    """What a prover such as Lean would implement. A state is text, and "" has nothing left.

    The first state is the problem's prompt. No method may raise on a policy's text.
    """

    def apply(self, state: str, step: str) -> str | None:
        """The state after a step, or None if it is an error or an escape such as `sorry`."""

    def split(self, state: str, subgoal: str) -> tuple[str, str] | None:
        """The state that proves a subgoal and the one left after it, or None for a broken line."""

    def automate(self, state: str) -> list[str] | None:
        """Steps that close the state with no model, if symbolic automation finds any."""


def none() -> None:
    """Steps are text, and each sees all before it."""


RULES = {
    "1": ("ba", "ab"),
    "2": ("ca", "a"),
    "3": ("cb", "b"),
    "4": ("aa", "b"),
    "5": ("bb", "a"),
    "6": ("ab", "c"),
}
_STATE = re.compile(r"([abc]{1,1000})>([abc]{1,1000}|\?)=")


def rewrite(string: str, rule: str) -> str | None:
    """At the first place where the rule applies, or None if there is none."""
    old, new = RULES.get(rule, ("?", ""))
    return string.replace(old, new, 1) if old in string else None


class Rewriting:
    """ "abba>cc=" asks to turn abba into cc, and a step is the number of a rule.

    A target of "?" claims that some single letter can be reached. Every rule keeps the sum of the
    letters modulo 3, with a as 1 and b as 2, so at most one can.
    """

    def apply(self, state: str, step: str) -> str | None:
        if not ((goal := _STATE.fullmatch(state)) and (after := rewrite(goal[1], step.strip()))):
            return None
        done = after == goal[2] or (goal[2] == "?" and len(after) == 1)
        return "" if done else f"{after}>{goal[2]}="

    def split(self, state: str, subgoal: str) -> tuple[str, str] | None:
        goal, middle = _STATE.fullmatch(state), subgoal.strip()
        if not (goal and re.fullmatch("[abc]{2,1000}", middle)) or middle in goal.groups():
            return None
        return f"{goal[1]}>{middle}=", f"{middle}>{goal[2]}="

    def automate(self, state: str) -> list[str] | None:
        return next(([rule] for rule in RULES if self.apply(state, rule) == ""), None)


def replayed(checker: Checker, state: str, steps: list[str]) -> str | None:
    """The state after all the steps, or None if one of them fails or comes after the end."""
    for step in steps:
        if not state or (after := checker.apply(state, step)) is None:
            return None
        state = after
    return state
