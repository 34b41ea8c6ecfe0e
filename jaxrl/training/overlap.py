"""Sampling for later steps while this one learns. What is in flight goes into the checkpoint."""

import abc
import concurrent.futures
import dataclasses
import itertools
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jaxrl.episode import Episode, Prompt
from jaxrl.episode_json import episode_from_json, episode_to_json
from jaxrl.model import Models
from jaxrl.rewards import grading
from jaxrl.rollouts.actor import Actor
from jaxrl.rollouts.sessions import find_lost_rows
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime import stopping
from jaxrl.sampling.completion import Completion, release
from jaxrl.sampling.engine import Weights
from jaxrl.sampling.sampler import Group, add_tool_stops, to_episode
from jaxrl.training.experiment import warn
from jaxrl.training.state import HostState, TrainState

if TYPE_CHECKING:
    from jaxrl.training.rollout_manager import RolloutManager

Metrics = dict[str, float]


class Rollouts(NamedTuple):
    """The episodes of so many `prompts`. `grade` gives them their verdicts, or waits for them."""

    episodes: list[Episode]
    prompts: int
    tokens: int
    metrics: Metrics
    grade: Callable[[Sequence[Episode]], None]


class Overlap(abc.ABC):
    """The rollouts of the coming steps, oldest first, and the thread that works on them."""

    def __init__(self, manager: "RolloutManager"):
        self._manager, self._stage, self._experiment = manager, manager.stage, manager.experiment
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "jaxrl-sampler")
        self._running: concurrent.futures.Future[Any] | None = None
        self.flights: list[Any] = []

    @abc.abstractmethod
    def begin(
        self,
        state: TrainState,
        host: HostState,
        now: int,
        step: int,
        prompts: list[Prompt],
        metrics: Metrics,
    ) -> None:
        """At the step `now`, adds the rollouts that `step` will learn from."""

    @abc.abstractmethod
    def take(self, state: TrainState, host: HostState, step: int) -> Rollouts:
        """Finishes the oldest rollouts and hands them over."""

    @abc.abstractmethod
    def to_json(self) -> list[Any]: ...

    @abc.abstractmethod
    def restore(self, stored: Sequence[Any], host: HostState) -> None: ...

    def join(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def finish(self, host: HostState) -> None:
        self.join()

    def snapshot(self) -> list[Any]:
        return list(self.flights)

    def rewind(self, snapshot: list[Any]) -> None:
        self.flights = snapshot

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _run_beside(self, work: Callable[[], None]) -> None:
        def run() -> None:
            # After an update, the weights in use are in no checkpoint, and their work must end.
            with stopping.interruptible(lambda: self._stage.updates_once):
                work()

        self._running = self._thread.submit(run)


@dataclasses.dataclass
class Flight:
    """One step's rows. `episodes` has, by group, those that have been handed to the reward."""

    step: int
    prompts: list[Prompt]
    metrics: Metrics
    groups: list[Group]
    episodes: dict[int, list[Episode]] = dataclasses.field(default_factory=dict)
    grading: list[Callable[[], None]] = dataclasses.field(default_factory=list)

    def new_episodes(self) -> list[Episode]:
        """Hands out each group once, when all of its rows have finished."""
        found = {
            number: [to_episode(self.prompts[number], number, row) for row in rows]
            for number, rows in enumerate(self.groups)
            if number not in self.episodes and all(row.finish is not None for row in rows)
        }
        self.episodes |= found
        return list(itertools.chain(*found.values()))


class PartialRollouts(Overlap):
    """For plain sampling. Several steps' rows share the slots, and a row may span an update."""

    flights: list[Flight]

    def __init__(self, manager: "RolloutManager"):
        super().__init__(manager)
        self._sampler = self._experiment.sampler
        self._decoding = add_tool_stops(self._stage.sampling.decoding, self._experiment.tools)
        self._reward_thread = concurrent.futures.ThreadPoolExecutor(1, "jaxrl-reward")

    def begin(
        self,
        state: TrainState,
        host: HostState,
        now: int,
        step: int,
        prompts: list[Prompt],
        metrics: Metrics,
    ) -> None:
        actor = self._manager.actor({}, host, step, now)
        groups = actor.begin(prompts, self._manager.token_key(step))
        self.flights.append(Flight(step, prompts, metrics, groups))

    def take(self, state: TrainState, host: HostState, step: int) -> Rollouts:
        weights = self._sampler.load(state.weights, self._stage.steps.index(step))
        apart, due = self._sampler.has_own_devices, self.flights[0]
        if not (apart and len(due.episodes) == len(due.groups)):
            self._advance(weights)
        release(self.flights.pop(0).groups)
        if apart and self.flights:
            self._run_beside(lambda: self._advance(weights))

        def grade(episodes: Sequence[Episode]) -> None:
            mesh = self._experiment.model.mesh
            grading.share_verdicts(mesh, episodes, lambda: [wait() for wait in due.grading])

        episodes = [episode for _, group in sorted(due.episodes.items()) for episode in group]
        tokens = sum(episode.sampled for episode in episodes)
        return Rollouts(episodes, self._stage.prompts_per_step, tokens, due.metrics, grade)

    def snapshot(self) -> list[Flight]:
        """Rows with tools keep their further turns, since a call cannot be taken back."""

        def copy(row: Completion) -> Completion:
            return row if row.responder or row.finish is not None else row.copy()

        return [
            Flight(f.step, f.prompts, f.metrics, [list(map(copy, rows)) for rows in f.groups])
            for f in self.flights
        ]

    def rewind(self, snapshot: list[Flight]) -> None:
        steps = {flight.step for flight in snapshot}
        release(rows for new in self.flights if new.step not in steps for rows in new.groups)
        self.flights = snapshot

    def to_json(self) -> list[Any]:
        """Waits for the tool calls that are under way, and leaves out the verdicts."""
        self._sampler.settle(self._decoding, [g for flight in self.flights for g in flight.groups])
        return [
            dict(
                step=flight.step,
                problems=[prompt.index for prompt in flight.prompts],
                chances=flight.metrics,
                groups=[[row.to_json() for row in group] for group in flight.groups],
            )
            for flight in self.flights
        ]

    def restore(self, stored: Sequence[Any], host: HostState) -> None:
        pool = self._manager.problems(host)
        for flight in stored:
            prompts = [pool[index] for index in flight["problems"]]
            groups: list[Any] = [
                [Completion.from_json(prompt.ids, row) for row in rows]
                for prompt, rows in zip(prompts, flight["groups"], strict=True)
            ]
            if self._experiment.tools:
                self._restore_tools(flight["step"], prompts, groups, host)
            self._sampler.settle(self._decoding, groups)
            self.flights.append(Flight(flight["step"], prompts, flight["chances"], groups))
            self._begin_grading(self.flights[-1])

    def close(self) -> None:
        super().close()
        self._reward_thread.shutdown(wait=False, cancel_futures=True)
        release(group for flight in self.flights for group in flight.groups)

    def _advance(self, weights: Weights) -> None:
        """Finishes the first flight, takes the others as far as is cheap, and starts rewards."""
        due, *others = self.flights
        ahead = [group for flight in others for group in flight.groups]
        # The last few rows would decode with most slots empty, so they wait for company.
        carry = min(self._sampler.slots, sum(map(len, due.groups))) // 4
        self._sampler.advance(
            weights, self._decoding, due.groups, ahead, carry, self._stage.segment
        )
        for flight in self.flights:
            self._begin_grading(flight)

    def _begin_grading(self, flight: Flight) -> None:
        if episodes := flight.new_episodes():
            rewards = self._experiment.rewards
            wait = grading.begin_grading(self._reward_thread, rewards, episodes, flight.step)
            flight.grading.append(wait)

    def _restore_tools(
        self, step: int, prompts: list[Prompt], groups: list[list[Completion]], host: HostState
    ) -> None:
        tools: Any = self._manager.actor({}, host, step, step).tools
        places = [(g, n) for g, rows in enumerate(groups) for n in range(len(rows))]
        for g, n in places:
            tools.attach(groups[g][n], prompts[g])
        restarts = find_lost_rows([groups[g][n] for g, n in places], self._sampler.mesh)
        for g, n in (places[number] for number in restarts):
            release([[old := groups[g][n]]])
            groups[g][n] = Completion(old.prompt, old.key, old.number, limit=old.limit)
            tools.attach(groups[g][n], prompts[g])
        if restarts:
            metrics = host.notes.metrics
            metrics["tools/restarts"] = metrics.get("tools/restarts", 0) + len(restarts)
            warn(
                f"{len(restarts)} episodes of step {step} restart, because their environments or "
                "agents could not be restored."
            )


class WholeRollouts(Overlap):
    """For any other rollout function, which runs whole on the weights of an earlier step.

    It works on a copy of the host's state, so its result does not depend on whether it runs on
    the thread, beside the update, or has to run before it. A flight is its result as JSON.
    """

    _changes: tuple[dict[str, Any], HostState] | None = None

    def begin(
        self,
        state: TrainState,
        host: HostState,
        now: int,
        step: int,
        prompts: list[Prompt],
        metrics: Metrics,
    ) -> None:
        own, flight = host.copy(), dict(step=step, chances=metrics)
        own.notes.metrics = {}
        self._changes = dict(host.notes.kept), own
        self.flights.append(flight)
        policies: Models = self._experiment.policies(state)
        if beside := self._can_run_beside(policies):
            policies = self._outlasting_the_update(policies)
        actor = self._manager.actor(policies, own, step, now)
        if beside:
            self._run_beside(lambda: self._fill(flight, actor, prompts))
        else:
            self._fill(flight, actor, prompts)

    def take(self, state: TrainState, host: HostState, step: int) -> Rollouts:
        if len(self.flights) == 1:
            self.finish(host)
        flight = self.flights.pop(0)
        host.notes.metrics |= flight["logged"]
        episodes, count = (
            list(map(episode_from_json, flight["episodes"])),
            self._stage.prompts_per_step,
        )
        return Rollouts(episodes, count, flight["tokens"], flight["chances"], lambda _: None)

    def finish(self, host: HostState) -> None:
        self.join()
        if self._changes:
            (before, own), self._changes = self._changes, None
            for key in before.keys() - own.notes.kept:
                host.notes.kept.pop(key, None)
            after = own.notes.kept.items()
            host.notes.kept |= {k: x for k, x in after if k not in before or before[k] is not x}
            host.made = own.made

    def rewind(self, snapshot: list[Any]) -> None:
        self.flights, self._changes = snapshot, None

    def to_json(self) -> list[Any]:
        return self.flights

    def restore(self, stored: Sequence[Any], host: HostState) -> None:
        self.flights = list(stored)

    def _fill(self, flight: dict[str, Any], actor: Actor, prompts: list[Prompt]) -> None:
        with jax.set_mesh(actor.sampler.model.mesh):
            episodes, tokens = self._manager.run_rollout(actor, prompts, flight["step"])
            actor.grade(episodes)
        found = dict(episodes=list(map(episode_to_json, episodes)), logged=actor.notes.metrics)
        # As a checkpoint will have it, so that a resumed run sees the very same.
        flight |= json.loads(json.dumps(found, default=lambda x: x.tolist())) | {"tokens": tokens}

    def _can_run_beside(self, policies: Models) -> bool:
        """Two threads must not launch collectives on the same devices, or talk to other hosts."""
        experiment = self._experiment
        if jax.process_count() > 1 or experiment.rewards.uses_signals:
            return False
        alone = len(policies) == 1 and not experiment.models
        return experiment.model.mesh.size == 1 or (experiment.sampler.has_own_devices and alone)

    def _outlasting_the_update(self, policies: Models) -> Models:
        """Returns the policies on buffers that the update will not donate while they are in use."""
        sampler = self._experiment.sampler
        if sampler.has_own_devices:
            return {name: sampler.copy_to_own_devices(model) for name, model in policies.items()}
        if self._stage.updates_once:  # That update waits for the thread.
            return policies
        return {
            name: self._experiment.policy_with(meshes.copy_state(model.mesh, model.params))
            for name, model in policies.items()
        }
