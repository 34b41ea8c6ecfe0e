"""What a new run offers its pieces, and the checks of it that several pieces share.

A check is `function(settings, supply)`. It returns the words that follow "needs" in a refusal, or
"" if nothing is missing. A piece declares one with `@piece(check=...)`, or with
`@piece(check_config=...)` if the `Setup` is enough, which is checked before any data is read.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem

PieceSettings = Mapping[str, Any]
NO_SOLUTIONS = (
    "worked solutions, which the data does not have. Name their column with "
    "--config.data.solution_column=NAME"
)


class NamedPiece(NamedTuple):
    """A piece of a run: its config key, its built-in name or import path, and all its settings."""

    key: str
    name: str
    settings: PieceSettings


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run's whole config, as read-only mappings and tuples, and every piece in it."""

    config: Mapping[str, Any]
    pieces: Sequence[NamedPiece]

    @property
    def has_turns(self) -> bool:
        return has_turns(self.config)


def has_turns(config: Any) -> bool:
    """Returns whether tools, an environment or an agent answer the policy."""
    tools = config["tools"]
    has_tools = tools["functions"] or tools["mcp"] or tools["format"] == "code"
    return bool(has_tools or config["environment"]["name"] != "none" or config["rollout"]["agent"])


@dataclasses.dataclass(frozen=True)
class Supply(Setup):
    """A setup with its data. `problems` are the piece's own: the held-out ones, for a probe."""

    problems: Sequence[Problem]
    train: Sequence[Problem]
    tokenizer: Tokenizer

    @functools.cached_property
    def sources(self) -> set[str]:
        return {problem.source for problem in self.train}

    @property
    def difficulty_column(self) -> str:
        return find_difficulty_column(self.train[0].columns)

    def has(self, column: str) -> bool:
        return any(column in problem.columns for problem in self.problems)

    def values(self, column: str) -> set[str]:
        return {
            problem.source if column == "source" else str(problem.columns.get(column))
            for problem in self.problems
        }

    def shows(self, text: str) -> bool:
        """Whether the policy has any way to know that it should write this."""
        return (
            len(self.tokenizer.encode(text)) == 1
            or text in self.config["data"]["system"]
            or any(stage["data"] for stage in self.config["stages"])
            or any(text in f"{problem.prompt}{problem.solution}" for problem in self.train)
        )


ConfigCheck = Callable[[PieceSettings, Setup], str]
DataCheck = Callable[[PieceSettings, Supply], str]


def find_difficulty_column(columns: Mapping[str, Any]) -> str:
    """Returns the name of the column that holds the difficulty, or "" if there is none."""
    return next((name for name in ("difficulty", "level") if name in columns), "")


def as_spec(given: Any) -> PieceSettings:
    """Returns a piece as a mapping, even if only its name is given."""
    return given if isinstance(given, Mapping) else {"name": given}


def as_list(values: object) -> list[str]:
    """Returns a setting as a list of texts, from a list or from text with commas."""
    return [*map(str, values)] if isinstance(values, list | tuple) else str(values).split(",")


def needs_settings(*names: str, need: str) -> ConfigCheck:
    """Makes a check that none of the named settings is empty."""
    return lambda settings, setup: "" if all(map(settings.get, names)) else need


def needs_turns(settings: PieceSettings, setup: Setup) -> str:
    if setup.has_turns:
        return ""
    return (
        "episodes of several turns. Give tools with --config.tools.functions or "
        "--config.tools.mcp, an environment with --config.environment, or an agent with "
        "--config.rollout.agent."
    )


def needs_problem(fits: Callable[[Problem], object], need: str) -> DataCheck:
    """Makes a check that at least one problem fits."""
    return lambda settings, supply: "" if any(map(fits, supply.problems)) else need


def is_worked(problem: Problem) -> bool:
    return bool(problem.solution or problem.solution_messages)


needs_solutions = needs_problem(is_worked, f"{NO_SOLUTIONS}.")


def needs_sources(settings: PieceSettings, supply: Supply) -> str:
    if len(supply.sources) + bool(supply.config["pool"]["size"]) > 1:
        return ""
    return (
        "problems from several sources, and the data has one. Name the column that tells them "
        "apart with --config.data.source_column=NAME."
    )


def needs_difficulties(settings: PieceSettings, supply: Supply) -> str:
    column = supply.difficulty_column
    found = supply.values(column) if column else {str(p.prompt) for p in supply.problems}
    if len(found if column else set(map(len, found))) > 1:
        return ""
    return (
        "problems that differ in difficulty. Give them a column 'difficulty', where more is harder."
    )


def needs_marks(texts: Callable[[PieceSettings], object]) -> DataCheck:
    """Makes the check of a piece that acts only where the policy writes one of some marks."""

    def check(settings: PieceSettings, supply: Supply) -> str:
        marks = texts(settings)
        listed = [marks] if isinstance(marks, str) else as_list(marks)
        if not listed or any(map(supply.shows, listed)):
            return ""
        return (
            f"a policy that writes {', '.join(listed)}, which neither its vocabulary nor the data "
            "has. Ask for that in the prompts or in --config.data.system, or teach it in a "
            "supervised stage."
        )

    return check


def needs_answers(kind: str, fits: Callable[[Any], object]) -> DataCheck:
    """Makes a check that one answer fits, since a verifier may be given only some problems."""
    need = (
        f"answers {kind}, and the data has none. If another column has them, name it with "
        "--config.data.answer_column=NAME."
    )
    return needs_problem(lambda problem: problem.answer is not None and fits(problem.answer), need)


def has_keys(*keys: str) -> Callable[[Any], bool]:
    return lambda answer: isinstance(answer, Mapping) and all(answer.get(key) for key in keys)


def matches(pattern: str) -> Callable[[Any], object]:
    return lambda answer: re.fullmatch(pattern, str(answer).strip(), re.DOTALL)


def are_tests(answer: Any) -> bool:
    if isinstance(answer, Mapping):
        return bool(answer.get("tests") or answer.get("inputs"))
    return bool(re.search(r'\bassert|\braise\b|"(tests|inputs)"', str(answer)))
