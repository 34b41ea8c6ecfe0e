"""Calls a reward written in our signature, TRL's or verl's, and reads what it returns."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import inspect
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl import pieces
from jaxrl.episode import Episode, Finish, Prompt, Verdict
from jaxrl.errors import JaxrlError, Unscorable, excerpt
from jaxrl.problem import Problem
from jaxrl.rewards import signals
from jaxrl.rewards.automatic import automatic, choice_for, workers_for
from jaxrl.rewards.completions import completion_of, shift_marks
from jaxrl.rewards.conventions import (
    TRL_NAMES,
    Logs,
    trainer_state,
    trl_arguments,
    verl_arguments,
    verl_batch_arguments,
)
from jaxrl.rewards.opened import MediaColumn
from jaxrl.rewards.results import verdict_of, with_logs
from jaxrl.tools import background

# A reward need not be safe to call from two threads.
_LOCKS: dict[Any, threading.RLock] = defaultdict(threading.RLock)
_MOST_AWAITED = 64


class RewardContext(NamedTuple):
    """The state of the run that a reward is offered: whole as `moment`, or field by field.

    Attributes:
        step, steps: The current step, and how many the run has.
        progress: The share of the run that is done. It is 1 in an evaluation.
        models: The models that the reward may ask, by name.
        notes: The memory of the pieces that run on the host. Only training keeps it.
        correct_at: The threshold of the reward being called, for any verifier that it calls.
        epoch_share: The share of the problems that one step draws.
        trl_form: The form of the conversations that a TRL reward gets. See `trl_arguments`.
        main: Whether this is the run's verifier, whose place a reward from an agent takes.
    """

    step: int = 0
    steps: int = 0
    progress: float = 1.0
    evaluating: bool = False
    models: Any = None
    tokenizer: Any = None
    notes: Any = None
    correct_at: float = 1.0
    epoch_share: float = 0.0
    trl_form: str = "asked"
    main: bool = False


class Grader:
    """Gives episodes their verdicts. The names of the function's parameters tell its signature.

    - TRL's, with `completions` or another of its names: one call for all episodes, with a list for
      each column, and by name also `problems`, `groups`, `episodes`, `moment` and the fields of a
      `RewardContext`.
    - verl's: one call for each episode, with `solution_str`, or by position if `data_source` comes
      first; or one call for all, with `solution_strs`.
    - Ours: the completion, then by name any of `answer`, `prompt`, `source`, `problem`, `cut_off`,
      `progress` and the row's columns. A second parameter of any other name gets the answer.

    A function that is annotated to return a `Callable` is called once, to make the reward.
    """

    def __init__(self, function: functools.partial[Any], correct_at: float = 1.0):
        self.name = pieces.label(function)
        if "Callable" in str(inspect.signature(function).return_annotation):
            function = _call_factory(function)
        self._function, self._correct_at = function, correct_at
        self._traits = pieces.traits(function)
        parameters = inspect.signature(function).parameters.values()
        self.settings = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._parameters = {
            p.name: p
            for p in parameters
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in function.keywords
        }
        self._convention = self._convention_by_names()

    def _convention_by_names(self) -> str:
        names = list(self._parameters)
        if "solution_strs" in names or names[:1] == ["data_sources"]:
            return "verl_batch"
        if "solution_str" in names:
            return "verl"
        if {"completions", "episodes"} & {*names} or (not names and self._takes_any):
            return "trl"
        if TRL_NAMES & {*names[:1]} or (TRL_NAMES & {*names} and "completion" not in names):
            return "trl"
        prime = names[:1] == ["data_source"] or (names[:1] == ["task"] and len(names) == 4)
        if prime and not {"completion", "answer"} <= {*names}:
            return "verl_positional" if len(names) > 2 else "verl"
        return "ours"

    @property
    def _wants_messages(self) -> bool:
        """Whether its annotation takes nothing but chats, as those of TRL's own rewards do."""
        declared = str(getattr(self._parameters.get("completions"), "annotation", "")).lower()
        return declared.replace("typing.", "").startswith("list[list[dict") and "|" not in declared

    @property
    def reads_answers(self) -> bool:
        """Whether it is one of the built-in verifiers of a final answer."""
        return self.name.startswith("jaxrl.") and "lists" in self.settings

    def describe(self, prompts: Sequence[Prompt]) -> str:
        """Returns the reward's name or, for the default one, the verifiers that it picks."""
        if self._function.func is not automatic:
            return self.name
        lists = self.settings["lists"]
        picked = Counter(choice_for(prompt.problem.answer, lists) for prompt in prompts)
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
    def required_models(self) -> set[str]:
        """The entries of `models` that its settings name or its traits declare."""
        return {*self.named_models, *self._traits.models}

    @property
    def coupled(self) -> bool:
        """Whether one group's rewards depend on another's episodes, or on earlier steps."""
        return "notes" in self._parameters or self._traits.coupled

    @property
    def may_need_main_thread(self) -> bool:
        """Whether it is a user's plain function, which may do what only the main thread can."""
        function = self._function.func
        awaited = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return not (awaited or self.name.startswith("jaxrl.") or self._traits.workers > 1)

    @property
    def uses_signals(self) -> bool:
        """Whether it may time itself with an alarm, as math-verify does."""
        return self.may_need_main_thread and signals.uses_signals(self._function.func)

    def verdicts(self, episodes: Sequence[Episode], context: RewardContext) -> list[Verdict]:
        wraps = self.settings.keys() & {"verifier", "verifiers"}
        stated = [context.main and not wraps and isinstance(e.result, float) for e in episodes]
        pairs = list(zip(episodes, stated, strict=True))
        computed = iter(self._compute([e for e, own in pairs if not own], context))
        return [self._verdict(e.result, e) if own else next(computed) for e, own in pairs]

    def _verdict(self, result: Any, episode: Episode) -> Verdict:
        # A fault of the tools is not the policy's wrong answer.
        result = Unscorable(episode.fault) if episode.finish == Finish.ERROR else result
        return verdict_of(result, episode, self.name, self._correct_at)

    def _compute(self, episodes: Sequence[Episode], context: RewardContext) -> list[Verdict]:
        if not episodes:
            return []
        workers, logs = self._workers(episodes), Logs()
        read = [self._as_read(episode, context) for episode in episodes]
        with _LOCKS[id(self._function.func)] if workers == 1 else contextlib.nullcontext():
            if self._convention in ("trl", "verl_batch"):
                results = self._call_batched(read, context, logs)
            else:
                results = self._call_each(read, context, workers)
        if self._convention.startswith("verl"):
            results = map(_as_verl_reads, results)
        verdicts, metrics = [], logs.means()
        for row, (episode, result) in enumerate(zip(episodes, results, strict=True)):
            verdict = self._verdict(result, episode)
            verdict = shift_marks(verdict, len(episode.text) - len(read[row].text))
            verdicts.append(with_logs(verdict, metrics, logs.row(row)))
        return verdicts

    def _as_read(self, episode: Episode, context: RewardContext) -> Episode:
        """Returns the episode with the text that this reward gets as its completion."""
        if "episodes" in self._parameters or isinstance(episode.result, str):
            return episode
        text = completion_of(episode, context.tokenizer, self.name.startswith("jaxrl."))
        return episode if text == episode.text else dataclasses.replace(episode, text=text)

    def _workers(self, episodes: Sequence[Episode]) -> int:
        if self._function.func is not automatic:
            return self._traits.workers
        answers = (episode.prompt.problem.answer for episode in episodes)
        return max(workers_for(answer) for answer in answers)

    def _call_batched(self, episodes: Sequence[Episode], context: RewardContext, logs: Logs) -> Any:
        if self._convention == "verl_batch":
            offered = verl_batch_arguments(episodes)
        else:
            context = context._replace(correct_at=self._correct_at)
            groups, problems = [e.group for e in episodes], [e.prompt.problem for e in episodes]
            own = dict(groups=groups, problems=problems, episodes=episodes, moment=context)
            own |= context._asdict()
            offered = trl_arguments(episodes, "chat" if self._wants_messages else context.trl_form)
            offered |= dict(log_metric=logs.log_metric, log_extra=logs.log_extra)
            offered["trainer_state"] = trainer_state(
                context.step, context.steps, context.epoch_share
            )
            offered |= {name: own[name] for name in own.keys() & self._parameters}
            asked = (n for n in self._parameters if isinstance(offered.get(n), MediaColumn))
            offered |= {name: list(offered[name]) for name in asked}
        where = f"at step {context.step}"
        (results,) = self._await_all([self._call(offered, where)], [where])
        if isinstance(results, Unscorable):
            return [results] * len(episodes)
        results = list(results) if isinstance(results, Iterator) else results
        if not hasattr(results, "__len__") or len(results) != len(episodes):
            count = f"{len(results)} values" if hasattr(results, "__len__") else excerpt(results)
            raise JaxrlError(
                f"The reward {self.name} returned {count} for {len(episodes)} completions. "
                "Return a list with one number or None for each."
            )
        return results

    def _call_each(
        self, episodes: Sequence[Episode], context: RewardContext, workers: int
    ) -> list[Any]:
        timing = {"progress": context.progress} if self.follows_progress else {}
        calls = [self._arguments(episode) | timing for episode in episodes]
        places = list(map(_whereabouts, episodes))
        if min(workers, len(calls)) == 1:
            return self._await_all(list(map(self._call, calls, places)), places)
        with concurrent.futures.ThreadPoolExecutor(workers) as threads:
            return self._await_all(list(threads.map(self._call, calls, places)), places)

    def _await_all(self, results: list[Any], places: Sequence[str]) -> list[Any]:
        """Awaits the coroutines among `results` concurrently, on the run's one event loop."""

        async def settle(result: Any, where: str, room: asyncio.Semaphore) -> Any:
            async with room:
                try:
                    return await result if inspect.isawaitable(result) else result
                except (Exception, SystemExit) as error:
                    return self._fault(error, where)

        async def every() -> list[Any]:
            room = itertools.repeat(asyncio.Semaphore(_MOST_AWAITED))
            tasks = list(map(asyncio.create_task, map(settle, results, places, room)))
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        if not any(map(inspect.isawaitable, results)):
            return results
        future = background.submit(every())
        try:
            return future.result()
        finally:
            future.cancel()

    def _arguments(self, episode: Episode) -> dict[str, Any]:
        problem = episode.prompt.problem
        if self._convention == "verl":
            return verl_arguments(episode)
        if self._convention == "verl_positional":
            return dict(zip(self._parameters, verl_arguments(episode).values(), strict=False))
        offered = {**problem.columns, "problem": problem}
        offered |= dict(prompt=problem.prompt, source=problem.source, answer=problem.answer)
        if "cut_off" in self._parameters:
            offered["cut_off"] = episode.cut_off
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
        by_place = [n for n, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
        first = [passed.pop(name) for name in by_place if name in passed]
        try:
            return self._function(*first, **passed)
        except Exception as error:
            return self._fault(error, where)

    def _fault(self, error: BaseException, where: str) -> Unscorable:
        if isinstance(error, Unscorable):
            return error
        raise JaxrlError(
            f"The reward {self.name} raised {type(error).__name__}: {error} ({where}). Correct "
            "it, or have it return None for a completion that it cannot score."
        ) from error


def _call_factory(factory: functools.partial[Any]) -> functools.partial[Any]:
    """Calls a factory, such as TRL's `get_soft_overlong_punishment`, and returns its reward."""
    try:
        return functools.partial(factory())
    except (TypeError, ValueError) as error:
        raise JaxrlError(
            f"{pieces.label(factory)} makes a reward from its settings, and failed: {error}. Set "
            "each as --config.reward.NAME=VALUE, or under the component's own key."
        ) from error


def _as_verl_reads(result: Any) -> Any:
    """Reads a result as verl does: a dict's `score` first, or a sequence's first item."""
    if isinstance(result, Mapping) and "score" in result:
        return {name: x for name, x in result.items() if name != "reward"}
    return result[0] if isinstance(result, tuple | list) and result else result


def _whereabouts(episode: Episode) -> str:
    problem = episode.prompt.problem
    return f"on {problem.origin or excerpt(problem.prompt)}, completion {excerpt(episode.text)}"


def _no_answer(problem: Problem, reward: str) -> JaxrlError:
    return JaxrlError(
        f"The data has no answer column, which the reward {reward} needs. Its columns are: "
        f"{', '.join(problem.columns)}. Name it with --config.data.answer_column=NAME."
    )
