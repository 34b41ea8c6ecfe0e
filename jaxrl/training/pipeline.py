"""Brings a stage its graded episodes, sampling up to `overlap.staleness` steps ahead."""

import concurrent.futures
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.episode import Episode, Prompt
from jaxrl.rollouts.episodes import Actor, episode_of
from jaxrl.runtime.process import Meter
from jaxrl.sampling.sampler import Group
from jaxrl.sampling.scheduler import Weights
from jaxrl.sampling.turns import Completion
from jaxrl.training import grading
from jaxrl.training.experiment import Experiment
from jaxrl.training.stage import Stage
from jaxrl.training.state import TrainState

Future = concurrent.futures.Future[Any]


@jax.jit
def _keys(seed: int, step: int, attempt: int) -> tuple[jax.Array, jax.Array]:
    """Randomness is a function of the step, so a checkpoint needs no generator."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), attempt)
    return jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)


@dataclasses.dataclass
class Flight:
    """One step's rollouts, on their way to the learner.

    Attributes:
        chances: Each source's probability when they were drawn.
        episodes: By group, those that have been handed to the reward.
    """

    step: int
    prompts: list[Prompt]
    chances: list[float]
    groups: list[Group]
    episodes: dict[int, list[Episode]] = dataclasses.field(default_factory=dict)
    grading: list[Future] = dataclasses.field(default_factory=list)

    @property
    def landed(self) -> bool:
        return len(self.episodes) == len(self.groups)

    def ready(self) -> list[Episode]:
        """Hands out each group once, when all of its rows have finished."""
        found = {
            number: [episode_of(self.prompts[number], number, row) for row in rows]
            for number, rows in enumerate(self.groups)
            if number not in self.episodes and all(row.finish is not None for row in rows)
        }
        self.episodes |= found
        return list(itertools.chain(*found.values()))


class Pipeline:
    """Steps take their batches in order, so the one for step t is begun at step t - staleness.

    Between steps it does no sampling, and `stored` holds all that is in flight.
    """

    def __init__(
        self, experiment: Experiment, stage: Stage, span: range, stored: Sequence[Any] = ()
    ):
        self._experiment, self._stage, self._span = experiment, stage, span
        self._staleness = stage.config.overlap.staleness
        # One thread for rewards, which need not be safe to call from several.
        self._rewarder = concurrent.futures.ThreadPoolExecutor(1, "jaxrl-reward")
        self._sampling = concurrent.futures.ThreadPoolExecutor(1, "jaxrl-sampler")
        self._beside: Future | None = None
        self._decoding = self._actor({}, 0).turn_decoding
        self.flights = [self._restored(**flight) for flight in stored]

    def take(
        self, state: TrainState, step: int, attempt: int, meter: Meter
    ) -> tuple[list[Episode], list[float], Any]:
        """One round's graded episodes, each source's chance, and the curriculum's new state."""
        experiment, curriculum = self._experiment, state.curriculum
        actor = self._actor(state.weights, self._span.index(step))
        self.join()
        if attempt or not self._staleness:
            prompts, chances, key, curriculum = self._draw(curriculum, step, attempt)
            with meter.phase("rollout"):
                episodes = self._stage.rollout(actor, prompts, key)
            with meter.phase("reward"):
                if not self._stage.offline:
                    grading.grade(experiment.rig.mesh, experiment.grader, episodes, step)
            return episodes, chances, curriculum

        # The last stage looks past its end, so that raising `steps` gives the longer run.
        stop = step + self._staleness + 1
        stop = stop if self._stage is experiment.stages[-1] else min(stop, self._span.stop)
        for ahead in range(step + len(self.flights), stop):
            prompts, chances, key, curriculum = self._draw(curriculum, ahead, 0)
            groups = actor.sampler.begin([p.ids for p in prompts], actor.group, key, actor.tools)
            self.flights.append(Flight(ahead, prompts, chances, groups))
        with meter.phase("rollout"):
            weights = actor.sampler.load(actor.params, actor.version)
            if not (experiment.rig.apart and self.flights[0].landed):
                self._advance(weights)
            flight = self.flights.pop(0)
            if experiment.rig.apart and self.flights:
                self._beside = self._sampling.submit(self._advance, weights)
        episodes = [episode for _, group in sorted(flight.episodes.items()) for episode in group]
        with meter.phase("reward"):
            wait = lambda: [future.result() for future in flight.grading]  # noqa: E731
            grading.share_verdicts(experiment.rig.mesh, episodes, wait)
        return episodes, flight.chances, curriculum

    def join(self) -> None:
        """Waits for the sampling that has run beside the update."""
        if beside := self._beside:
            self._beside = None
            beside.result()

    def stored(self) -> list[dict[str, Any]]:
        """The flights, as JSON. Tool calls under way are waited for, and rewards are left out."""
        groups = [group for flight in self.flights for group in flight.groups]
        self._experiment.sampler.settle(self._decoding, groups)
        return [
            dict(
                step=flight.step,
                problems=[prompt.index for prompt in flight.prompts],
                chances=flight.chances,
                groups=[[row.stored() for row in group] for group in flight.groups],
            )
            for flight in self.flights
        ]

    def close(self) -> None:
        for threads in (self._rewarder, self._sampling):
            threads.shutdown(wait=False, cancel_futures=True)

    def _actor(self, params: Any, version: int) -> Actor:
        experiment, stage = self._experiment, self._stage
        group = stage.config.rollout.group
        return Actor(experiment.sampler, params, stage.decoding, group, experiment.tools, version)

    def _draw(self, curriculum: Any, step: int, attempt: int) -> tuple[Any, ...]:
        problem_key, token_key = _keys(self._experiment.config.seed, step, attempt)
        chosen, chances, curriculum = self._stage.choose(curriculum, problem_key)
        prompts = [self._stage.prompts[index] for index in np.asarray(chosen).tolist()]
        return prompts, np.asarray(chances).tolist(), token_key, curriculum

    def _advance(self, weights: Weights) -> None:
        """Finishes the first flight, takes the others as far as is cheap, and starts rewards."""
        sampler, (due, *others) = self._experiment.sampler, self.flights
        ahead = [group for flight in others for group in flight.groups]
        # The last few rows would decode with most slots empty, so they wait for company.
        carry = min(sampler.slots, sum(map(len, due.groups))) // 4
        segment = self._stage.config.overlap.segment
        sampler.advance(weights, self._decoding, due.groups, ahead, carry, segment)
        for flight in self.flights:
            self._reward(flight)

    def _reward(self, flight: Flight) -> None:
        if episodes := flight.ready():
            work = grading.grade_own, self._experiment.grader, episodes, flight.step
            flight.grading.append(self._rewarder.submit(*work))

    def _restored(self, step: int, problems: list[int], chances: Any, groups: Any) -> Flight:
        prompts, tools = [self._stage.prompts[index] for index in problems], self._experiment.tools
        rows: list[Group] = [
            [Completion.restored(prompt.ids, tools, row) for row in group]
            for prompt, group in zip(prompts, groups, strict=True)
        ]
        self._reward(flight := Flight(step, prompts, chances, rows))
        return flight
