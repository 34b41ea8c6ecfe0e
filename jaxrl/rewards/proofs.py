"""Checking a whole proof."""

from typing import Any

from jaxrl import pieces
from jaxrl.problem import Problem, text_of
from jaxrl.trees import CHECKERS
from jaxrl.trees.checkers import replayed


def proof(
    completion: str, problem: Problem, *, checker: Any = "rewriting", separator: str = "\n"
) -> bool:
    """Whether its steps, after any </think>, take the prompt to a state with nothing left."""
    lines = completion.rpartition("</think>")[2].split(separator)
    system = pieces.resolve(checker, CHECKERS, "checker")()
    return replayed(system, text_of(problem.prompt), [x for x in lines if x.strip()]) == ""
