"""Calls a reward written in our signature, TRL's or verl's, and reads what it returns."""

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import itertools
import math
import numbers
import threading
import types
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl import pieces
from jaxrl.episode import Episode, Finish, Prompt, Verdict
from jaxrl.errors import JaxrlError, Unscorable, excerpt
from jaxrl.problem import Problem
from jaxrl.rewards.automatic import automatic, verifier_for, workers_for
from jaxrl.tasks.layouts import raw_answer

_VERL_ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")
# A reward need not be safe to call from two threads.
_LOCKS: dict[Any, threading.RLock] = defaultdict(threading.RLock)
_MOST_AWAITED = 64


class Moment(NamedTuple):
    """Where the run is when it grades, and what it has to offer. Only training keeps `notes`.

    `correct_at` is that of the reward that is called, for any verifier that it hands episodes to.
    """

    step: int = 0
    steps: int = 0
    progress: float = 1.0
    evaluating: bool = False
    models: Any = None
    tokenizer: Any = None
    notes: Any = None
    correct_at: float = 1.0


class Grader:
    """Gives episodes their verdicts. The names of the function's parameters tell its signature.

    - TRL's, with `completions`: one call for all episodes, with a list for each column, and by
      name also `problems`, `groups`, `episodes`, `moment` and the fields of a `Moment`.
      With `episodes`, it need not take `completions`.
    - verl's, with `solution_str`: one call for each episode.
    - Ours: the completion, then by name any of `answer`, `prompt`, `source`, `problem`, `progress`
      and the row's columns. A second parameter of any other name gets the answer.
    """

    def __init__(self, function: functools.partial[Any], correct_at: float = 1.0):
        self._function, self._correct_at = function, correct_at
        parameters = inspect.signature(function).parameters.values()
        self.name = pieces.label(function)
        self.settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._parameters = {
            p.name: p
            for p in parameters
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in function.keywords
        }

    def describe(self, prompts: Sequence[Prompt]) -> str:
        """The reward's name or, for the default one, the verifiers that it picks."""
        if self._function.func is not automatic:
            return self.name
        picked = Counter(verifier_for(prompt.problem.answer).__name__ for prompt in prompts)
        return ", ".join(f"{name} ({count:,})" for name, count in picked.most_common())

    @property
    def follows_progress(self) -> bool:
        return "progress" in self._parameters

    @property
    def uses_models(self) -> bool:
        return "models" in self._parameters or bool(self.named_models)

    @property
    def named_models(self) -> list[str]:
        """The entries of `models` that its settings name."""
        offered = {"models", "moment"} & self._parameters.keys()
        names = (self.settings.get(setting) for setting in ("judge", "model") if offered)
        return [name for name in names if isinstance(name, str) and name.isidentifier()]

    @property
    def coupled(self) -> bool:
        """Whether one group's rewards depend on another's episodes, or on earlier steps."""
        return "notes" in self._parameters or pieces.traits(self._function).coupled

    def verdicts(self, episodes: Sequence[Episode], moment: Moment) -> list[Verdict]:
        if not episodes:
            return []
        workers = self._workers(episodes)
        with _LOCKS[id(self._function.func)] if workers == 1 else contextlib.nullcontext():
            together = {"completions", "episodes"} & self._parameters.keys()
            results = (
                self._together(episodes, moment)
                if together
                else self._each(episodes, moment, workers)
            )
        # A fault of the tools is not the policy's wrong answer.
        return [
            self._verdict(Unscorable(e.fault) if e.finish == Finish.ERROR else result, e)
            for e, result in zip(episodes, results, strict=True)
        ]

    def _workers(self, episodes: Sequence[Episode]) -> int:
        if self._function.func is not automatic:
            return pieces.traits(self._function).workers
        answers = (episode.prompt.problem.answer for episode in episodes)
        return max(workers_for(answer) for answer in answers)

    def _together(self, episodes: Sequence[Episode], moment: Moment) -> Any:
        moment = moment._replace(correct_at=self._correct_at)
        groups, problems = [e.group for e in episodes], [e.prompt.problem for e in episodes]
        own = dict(
            groups=groups, problems=problems, episodes=episodes, moment=moment, **moment._asdict()
        )
        offered = {name: own[name] for name in own.keys() & self._parameters}
        offered, where = self._trl_arguments(episodes, moment) | offered, f"at step {moment.step}"
        (results,) = self._awaited([self._call(offered, where)], [where])
        if isinstance(results, Unscorable):
            return [results] * len(episodes)
        if not hasattr(results, "__len__") or len(results) != len(episodes):
            count = f"{len(results)} values" if hasattr(results, "__len__") else excerpt(results)
            raise JaxrlError(
                f"The reward {self.name} returned {count} for {len(episodes)} completions. "
                "Return a list with one number or None for each."
            )
        return results

    def _each(self, episodes: Sequence[Episode], moment: Moment, workers: int) -> list[Any]:
        timing = {"progress": moment.progress} if self.follows_progress else {}
        calls = [self._arguments(episode) | timing for episode in episodes]
        places = list(map(_whereabouts, episodes))
        if min(workers, len(calls)) == 1:
            return self._awaited(list(map(self._call, calls, places)), places)
        with concurrent.futures.ThreadPoolExecutor(workers) as threads:
            return self._awaited(list(threads.map(self._call, calls, places)), places)

    def _awaited(self, results: list[Any], places: Sequence[str]) -> list[Any]:
        """With the coroutines among them run concurrently."""

        async def settle(result: Any, where: str, room: asyncio.Semaphore) -> Any:
            async with room:
                try:
                    return await result if inspect.isawaitable(result) else result
                except Exception as error:
                    return self._fault(error, where)

        async def every() -> list[Any]:
            room = itertools.repeat(asyncio.Semaphore(_MOST_AWAITED))
            return await asyncio.gather(*map(settle, results, places, room))

        if not any(map(inspect.isawaitable, results)):
            return results
        # On a thread of its own, because a notebook's thread already runs a loop.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, every()).result()

    def _arguments(self, episode: Episode) -> dict[str, Any]:
        problem = episode.prompt.problem
        if "solution_str" in self._parameters:
            extra = problem.columns.get("extra_info") or {}
            values = (problem.source, episode.text, raw_answer(problem), extra)
            return dict(zip(_VERL_ARGUMENTS, values, strict=True))
        offered = {**problem.columns, "problem": problem}
        offered |= dict(prompt=problem.prompt, source=problem.source, answer=problem.answer)
        first, second, *_ = [*self._parameters, "completion", "answer"]
        offered["completion" if "completion" in self._parameters else first] = episode.text
        if (
            second in self._parameters
            and self._parameters[second].default is inspect.Parameter.empty
        ):
            offered.setdefault(second, problem.answer)
        if problem.answer is None and "answer" in self._parameters:
            raise _no_answer(problem, self.name)
        return offered

    def _trl_arguments(self, episodes: Sequence[Episode], moment: Moment) -> dict[str, Any]:
        problems = [episode.prompt.problem for episode in episodes]
        names = dict.fromkeys(name for problem in problems for name in problem.columns)
        offered: dict[str, Any] = {"answer": [problem.answer for problem in problems]}
        offered |= {name: [problem.columns.get(name) for problem in problems] for name in names}
        offered.pop("prompt", None)
        return offered | dict(
            prompts=[problem.prompt for problem in problems],
            completions=[
                e.text if isinstance(p.prompt, str) else [{"role": "assistant", "content": e.text}]
                for e, p in zip(episodes, problems, strict=True)
            ],
            completion_ids=[episode.ids for episode in episodes],
            trainer_state=types.SimpleNamespace(global_step=moment.step, max_steps=moment.steps),
        )

    def _call(self, offered: dict[str, Any], where: str) -> Any:
        for name, parameter in self._parameters.items():
            if name not in offered and parameter.default is parameter.empty:
                raise JaxrlError(
                    f"The reward {self.name} takes '{name}', which the data does not have. "
                    f"It can take: {', '.join(offered)}."
                )
        passed = {
            name: value
            for name, value in offered.items()
            if name in self._parameters or (self._takes_any and name not in self._function.keywords)
        }
        try:
            return self._function(**passed)
        except Exception as error:
            return self._fault(error, where)

    def _fault(self, error: Exception, where: str) -> Unscorable:
        if isinstance(error, Unscorable):
            return error
        raise JaxrlError(
            f"The reward {self.name} raised {type(error).__name__}: {error} ({where}). Correct "
            "it, or have it return None for a completion that it cannot score."
        ) from error

    def _verdict(self, result: Any, episode: Episode) -> Verdict:
        if isinstance(result, Verdict):
            return result
        if isinstance(result, Unscorable):
            problem = episode.prompt.problem
            where = problem.origin or excerpt(problem.prompt, 40)
            return Verdict(fault=f"{where.replace(': ', ' ')}: {result}")
        fields = dict(result) if isinstance(result, Mapping) else {"reward": result}
        value = fields.pop("reward" if "reward" in fields else "score", result)
        if value is None:
            return Verdict()
        if (reward := _number(value)) is None:
            raise JaxrlError(
                f"The reward {self.name} returned {excerpt(result)}. Return a number, a bool, "
                "None, or a dict with one of those under 'reward' or 'score'."
            )
        marks = self._marks(fields)
        if not all(abs(x) < 1e38 for x in (reward, *(mark[2] for mark in marks))):
            return Verdict()  # NaN, or infinite in float32.
        stated = _number(fields.pop("correct" if "correct" in fields else "acc", None))
        numeric = {str(name): _number(field) for name, field in fields.items()}
        extras = {name: n for name, n in numeric.items() if n is not None and math.isfinite(n)}
        correct = reward >= self._correct_at if stated is None else stated >= 1
        return Verdict(reward, correct, extras, marks=marks)

    def _marks(self, fields: Mapping[str, Any]) -> Any:
        """A step's reward is for its last token, and a span's for each of its tokens."""
        listed = (name for name in ("steps", "spans") if isinstance(fields.get(name), list))
        try:
            return [
                (int(a), int(b), float(x), n == "spans") for n in listed for a, b, x in fields[n]
            ] or ()
        except (TypeError, ValueError) as error:
            raise JaxrlError(
                f"The reward {self.name} returned steps or spans that are not (start, end, reward)."
            ) from error


def _number(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) else None


def _whereabouts(episode: Episode) -> str:
    problem = episode.prompt.problem
    return f"on {problem.origin or excerpt(problem.prompt)}, completion {excerpt(episode.text)}"


def _no_answer(problem: Problem, reward: str) -> JaxrlError:
    return JaxrlError(
        f"The data has no answer column, which the reward {reward} needs. Its columns are: "
        f"{', '.join(problem.columns)}. Name it with --config.data.answer_column=NAME."
    )
