"""Rewards that route episodes to a verifier, or that change its verdicts' values."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from jaxrl import pieces
from jaxrl.episode import Episode, Verdict
from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem
from jaxrl.rewards.grader import Grader, RewardContext
from jaxrl.rewards.text import marked_answer
from jaxrl.supply import PieceSettings, Supply


def by_key(
    episodes: Sequence[Episode],
    key: Callable[[Episode], Hashable],
    results: Callable[[Any, list[Episode]], Sequence[Any]],
) -> list[Any]:
    """Calls `results` on the episodes of each key, and returns all in the original order."""
    keys, parts = list(map(key, episodes)), defaultdict(list)
    for name, episode in zip(keys, episodes, strict=True):
        parts[name].append(episode)
    found = {name: iter(results(name, part)) for name, part in parts.items()}
    return [next(found[name]) for name in keys]


def by_group(
    episodes: Sequence[Episode], results: Callable[[list[Episode]], Sequence[Any]]
) -> list[Any]:
    return by_key(episodes, lambda episode: episode.group, lambda _, group: results(group))


def _grader_of(verifier: Any, correct_at: float = 1.0) -> Grader:
    """Builds a grader from a piece, a name, a function, or None for the default."""
    # Imported late, because the library lists this module's rewards too.
    from jaxrl.rewards import REWARDS

    spec = verifier if isinstance(verifier, Mapping) else {"name": verifier or "auto"}
    return Grader(pieces.build(spec, REWARDS), correct_at)


def verdicts_of(
    verifier: Any, episodes: Sequence[Episode], context: RewardContext
) -> list[Verdict]:
    return _grader_of(verifier, context.correct_at).verdicts(episodes, context)


def map_verdicts(
    verifier: Any,
    episodes: Sequence[Episode],
    context: RewardContext,
    result: Callable[[Episode, Any], Any],
) -> list[Any]:
    """Returns `result(episode, verdict)` for each episode. Unscored ones stay unscored."""
    pairs = zip(episodes, verdicts_of(verifier, episodes, context), strict=True)
    return [v if v.reward is None else _with_reading(result(e, v), v) for e, v in pairs]


def _with_reading(result: Any, verdict: Verdict) -> Any:
    if isinstance(result, Verdict):
        return dataclasses.replace(result, extracted=verdict.extracted)
    return {"extracted": verdict.extracted, **result} if isinstance(result, Mapping) else result


def with_inner_graders(*graders: Grader) -> list[Grader]:
    """Returns the graders, followed by the verifiers that they call, at any depth."""
    inner = [
        spec
        for given in (grader.settings for grader in graders)
        for spec in (
            given.get("verifier"),
            given.get("reviewer"),
            given.get("otherwise"),
            *(given.get("verifiers") or {}).values(),
        )
        if spec
    ]
    return [*graders, *with_inner_graders(*map(_grader_of, inner))] if inner else list(graders)


def verifier_key(problem: Problem, verifiers: Any, column: str, otherwise: Any = None) -> Any:
    """Returns the key of the problem's verifier, or None if it takes the one `otherwise`."""
    key = problem.source if column == "source" else str(problem.columns.get(column))
    if key not in (verifiers or {}) and otherwise is None:
        raise JaxrlError(
            f"reward.verifiers has none for the {column} '{key}'. Add one, or reward.otherwise."
        )
    return key if key in (verifiers or {}) else None


def _needs_routed_rows(settings: PieceSettings, supply: Supply) -> str:
    column, wanted = settings["column"], [*map(str, settings["verifiers"] or ())]
    if not (wanted and settings["otherwise"]) or supply.values(column) & {*wanted}:
        return ""
    return f"rows whose {column} is {' or '.join(wanted)}, and the data has none."


@pieces.piece(check=_needs_routed_rows)
def by_source(
    episodes: Sequence[Episode],
    moment: RewardContext,
    *,
    verifiers: Any = None,
    column: str = "source",
    otherwise: Any = None,
) -> list[Verdict]:
    """Scores each problem with the reward that `verifiers` has for its source.

    With another `column`, the value in that column picks the reward.
    """

    def named(key: str | None, rows: list[Episode]) -> list[Verdict]:
        prefix = "" if key is None else f"{key}/"
        return [
            dataclasses.replace(v, extras={prefix + name: x for name, x in v.extras.items()})
            for v in verdicts_of(otherwise if key is None else verifiers[key], rows, moment)
        ]

    return by_key(
        episodes, lambda e: verifier_key(e.prompt.problem, verifiers, column, otherwise), named
    )


def where_answered(
    episodes: Sequence[Episode], moment: RewardContext, *, verifier: Any = None
) -> list[Verdict]:
    """Applies the verifier to problems that have an answer, and gives 0 to the others.

    It is for methods that learn without answers.
    """
    return by_key(
        episodes,
        lambda e: e.prompt.problem.answer is not None or isinstance(e.result, float),
        lambda known, rows: (
            verdicts_of(verifier, rows, moment) if known else [Verdict(0.0)] * len(rows)
        ),
    )


def valued(
    episodes: Sequence[Episode],
    moment: RewardContext,
    *,
    verifier: Any = None,
    right: float = 1.0,
    wrong: float = 0.0,
    unmarked: float = 0.0,
) -> list[Verdict]:
    """Gives fixed rewards for the verifier's verdicts: `right` or `wrong`.

    `unmarked` is added to a wrong one that marks no answer. With `right` at 0, the verifier only
    decides the accuracy that is logged.
    """

    def priced(episode: Episode, verdict: Verdict) -> Verdict:
        lost = wrong + unmarked * (not marked_answer(episode.text))
        reward = None if verdict.reward is None else right if verdict.correct else lost
        return dataclasses.replace(verdict, reward=reward, marks=())

    return list(map(priced, episodes, where_answered(episodes, moment, verifier=verifier)))
