"""A list of rewards, which means their weighted sum, as in TRL."""

import dataclasses
import functools
import inspect
import itertools
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl import pieces
from jaxrl.data.in_memory import is_mapping
from jaxrl.episode import Episode, Prompt, Verdict
from jaxrl.errors import JaxrlError, excerpt, unknown
from jaxrl.rewards.grader import Grader, RewardContext
from jaxrl.rewards.routes import verdicts_of

SUM = "weighted_sum"
# The settings in which a built-in reward takes another.
_INNER = ("verifier", "reviewer", "otherwise")


def weighted_sum(
    episodes: Sequence[Episode],
    moment: RewardContext,
    *,
    verifiers: Any = None,
    weights: Any = None,
    order: Any = None,
) -> list[Verdict]:
    """Adds up several rewards with weights, and is what a list of rewards stands for.

    `verifiers` and `weights` are keyed by name, and `order` lists the names.
    """
    contexts = dict.fromkeys(order, moment._replace(main=False)) | {order[0]: moment}
    found = {name: verdicts_of(verifiers[name], episodes, contexts[name]) for name in order}
    rows = ({name: found[name][row] for name in order} for row in range(len(episodes)))
    # Only a run's own reward keeps its parts: a reward around this one may pay something else.
    return [dataclasses.replace(add_verdicts(row, weights), parts={}) for row in rows]


def add_verdicts(verdicts: Mapping[str, Verdict], weights: Mapping[str, float]) -> Verdict:
    """Returns the weighted sum of one episode's verdicts. One with no score adds nothing.

    The first that has a score decides `correct`, and is the part "outcome".
    """
    if faults := [verdict.fault for verdict in verdicts.values() if verdict.fault]:
        return Verdict(fault=faults[0])
    logged = {key: x for verdict in verdicts.values() for key, x in verdict.logged.items()}
    scores = {name: v.reward for name, v in verdicts.items() if v.reward is not None}
    if not scores:
        return Verdict(logged=logged)
    first = next(iter(scores))
    # Every episode has the same parts, so that every batch has the same fields.
    parts = {"outcome": 0.0} | {f"rewards.{name}": 0.0 for name in list(verdicts)[1:]}
    extras: dict[str, float] = {}
    marks: list[tuple[int, int, float, bool]] = []
    for name, score in scores.items():
        verdict, weight = verdicts[name], weights[name]
        parts["outcome" if name == first else f"rewards.{name}"] = weight * score
        extras |= {name: score} | {f"{name}/{key}": x for key, x in verdict.extras.items()}
        marks += [(start, end, weight * x, each) for start, end, x, each in verdict.marks]
    answers = (v.extracted for v in verdicts.values() if v.extracted is not None)
    return Verdict(
        reward=sum(parts.values()),
        correct=verdicts[first].correct,
        extras=extras,
        parts=parts,
        marks=marks,
        extracted=next(answers, None),
        logged=logged,
    )


class SumGrader(Grader):
    """Grades a run's list of rewards. The manager calls its `terms` as components."""

    def __init__(self, function: functools.partial[Any], terms: Mapping[str, Grader]):
        super().__init__(function)
        self.terms = terms
        self.weights: Mapping[str, float] = self.settings["weights"]

    def describe(self, prompts: Sequence[Prompt]) -> str:
        weighted = (f"{self.weights[name]:g} x {name}" for name in self.terms)
        return " + ".join(term.removeprefix("1 x ") for term in weighted)


def build_grader(spec: Mapping[str, Any], library: pieces.Library, correct_at: float) -> Grader:
    """Builds a run's own reward from a piece that `expand_lists` has returned."""
    function = pieces.build(spec, library)
    if function.func is not weighted_sum:
        return Grader(function, correct_at)
    built = {name: pieces.build(spec["verifiers"][name], library) for name in spec["order"]}
    return SumGrader(function, {name: Grader(term, correct_at) for name, term in built.items()})


def list_as_piece(rewards: Sequence[Any]) -> dict[str, Any]:
    """Names each reward after its function, and takes its `weight` out of its settings."""
    verifiers: dict[str, Any] = {}
    weights = {}
    for reward in rewards:
        spec = _as_piece(reward)
        base = _function_name(spec.get("name"))
        candidates = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name not in verifiers)
        weights[name] = spec.pop("weight", 1.0)
        verifiers[name] = spec
    return dict(name=SUM, verifiers=verifiers, weights=weights, order=list(verifiers))


def expand_lists(reward: Any, library: pieces.Library, where: str) -> dict[str, Any]:
    """Returns a reward as a piece, in which each list of rewards is a checked `weighted_sum`."""
    spec = _as_piece(reward)
    if not (isinstance(spec.get("name"), str) and spec["name"] in library):
        return spec

    def inner(given: Any, key: str) -> Any:
        nests = isinstance(given, list | tuple) or is_mapping(given)
        return expand_lists(given, library, f"{where}.{key}") if nests else given

    spec |= {key: inner(spec[key], key) for key in _INNER if key in spec}
    if is_mapping(verifiers := spec.get("verifiers", ())):
        spec["verifiers"] = {n: inner(given, f"verifiers.{n}") for n, given in verifiers.items()}
    return _check_sum(spec, library, where) if spec["name"] == SUM else spec


def check_settings(spec: Mapping[str, Any], library: pieces.Library, where: str) -> None:
    """Refuses a reward that does not exist, or a setting that it does not take."""
    parameters = inspect.signature(pieces.resolve(spec.get("name"), library, where)).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        optional = [key for key, p in parameters.items() if p.default is not p.empty]
        for key in spec.keys() - parameters - {"name"}:
            raise unknown(f"setting of {where}", key, optional)


def _check_sum(spec: dict[str, Any], library: pieces.Library, where: str) -> dict[str, Any]:
    if not (isinstance(spec.get("verifiers"), dict) and spec["verifiers"]):
        raise JaxrlError(f"{where} is an empty list. Give at least one reward.")
    verifiers = {name: _as_piece(given) for name, given in spec["verifiers"].items()}
    for name, term in verifiers.items():
        check_settings(term, library, f"{where}.verifiers.{name}")
    order = spec.get("order") or []
    order = order.split(",") if isinstance(order, str) else list(order)
    order = list(dict.fromkeys([*order, *verifiers]))
    weights = spec.get("weights") or {}
    if isinstance(weights, list | tuple) and len(weights) == len(order):
        weights = dict(zip(order, weights, strict=True))
    if not is_mapping(weights):
        raise JaxrlError(
            f"{where}.weights needs a number for each of {', '.join(order)}, not "
            f"{excerpt(weights)}."
        )
    for name in {*order, *weights} - verifiers.keys():
        raise unknown(f"reward in {where}", name, verifiers)
    for name, weight in weights.items():
        if not (isinstance(weight, numbers.Real) and math.isfinite(weight)):
            raise JaxrlError(
                f"The weight of {name} in {where} must be a finite number, not {excerpt(weight)}."
            )
    weights = {name: float(weights.get(name, 1.0)) for name in order}
    return spec | dict(verifiers=verifiers, weights=weights, order=order)


def _as_piece(reward: Any) -> dict[str, Any]:
    if isinstance(reward, list | tuple):
        return list_as_piece(reward)
    spec = dict(reward.items()) if is_mapping(reward) else {"name": reward}
    if isinstance(spec.get("name"), list | tuple):
        return list_as_piece(spec.pop("name")) | spec
    return spec


def _function_name(function: Any) -> str:
    """Returns a name that can be a config key, the same for a function and its import path."""
    while isinstance(function, functools.partial):
        function = function.func
    if not isinstance(function, str):
        function = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"\W", "", re.split(r"[:.]", function)[-1]) or "reward"
