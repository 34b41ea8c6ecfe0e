"""The order of a comparison's runs, and the news of how far they have come."""

import collections
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.config.schema import flatten
from jaxrl.data.in_memory import require_given
from jaxrl.errors import JaxrlError, printable
from jaxrl.evaluation import run_arms
from jaxrl.evaluation.comparison import Arm, Comparison, ComparisonRun
from jaxrl.evaluation.curves import spent
from jaxrl.evaluation.workers import Runner, WorkerDied, ready
from jaxrl.runtime.monitors import say

Shard = tuple[int, int]


@dataclasses.dataclass(eq=False)
class Job:
    """A run, with the tuned settings that it takes.

    Attributes:
        warm_start: The folder that it shares with others, once that is known.
        began: When a runner last took it.
    """

    arm: Arm
    settings: dict[str, Any]
    seed: int
    run: ComparisonRun
    warm_start: Path | None = None
    began: float = 0.0

    @property
    def name(self) -> str:
        tuning = "".join(f", {key}={value}" for key, value in self.settings.items())
        return printable(f"{self.arm.recipe}{tuning}, seed {self.seed}")


def all_jobs(plan: Comparison, shard: Shard) -> list[Job]:
    """Returns a shard's trials and then its reported runs, those without their tuned settings."""
    return _trials(plan, shard) + _reported(plan, shard, [{}] * len(plan.arms))


def run_all(plan: Comparison, shard: Shard, runners: Sequence[Runner]) -> None:
    """Does what is left of a shard's runs. Tuned arms wait until all their trials have ended."""
    jobs = all_jobs(plan, shard)
    waiting = [job.arm for job in jobs if not job.run.has_result]
    for arm in {arm.folder: arm for arm in waiting}.values():
        for value in flatten(arm.config).values():
            require_given(value)
    progress, runners = Progress(len(jobs), len(jobs) - len(waiting)), list(runners)
    _Queue(plan, _trials(plan, shard), runners, progress).drain()
    if not all(tuned := [plan.tuned(arm) for arm in plan.arms]):
        say("Other shards are still tuning. Run this again when they have finished.")
        return
    settings = [best for best, _ in filter(None, tuned)]
    _Queue(plan, _reported(plan, shard, settings), runners, progress).drain()


def _trials(plan: Comparison, shard: Shard) -> list[Job]:
    return [
        Job(arm, trial, seed, plan.trial(arm, number, seed))
        for arm in plan.arms
        for number, trial in enumerate(arm.trials if arm.trials[1:] else [])
        for seed in plan.tuning_seeds[shard[0] :: shard[1]]
    ]


def _reported(plan: Comparison, shard: Shard, settings: Sequence[dict[str, Any]]) -> list[Job]:
    return [
        Job(arm, own, seed, plan.run(arm, seed))
        for arm, own in zip(plan.arms, settings, strict=True)
        for seed in plan.seeds[shard[0] :: shard[1]]
    ]


@dataclasses.dataclass
class Progress:
    """Counts the runs that have begun, and keeps the seconds that each took."""

    total: int
    begun: int
    seconds: list[float] = dataclasses.field(default_factory=list)

    def announce(self, name: str, ages: Sequence[float], runners: int) -> None:
        """Says that a run begins, beside others that have been running for `ages` seconds."""
        self.begun += 1
        left = ""
        if self.seconds:
            usual = sum(self.seconds) / len(self.seconds)
            work = usual * (self.total - self.begun + 1) + sum(max(usual - x, 0) for x in ages)
            left = f" (about {_duration(max(work / runners, usual))} left)"
        say(f"run {self.begun} of {self.total}: {name}{left}")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class _Queue:
    """Hands out jobs, each once its seed's budget is known and no other is making its warm start.

    A runner keeps to one arm while it can, since an arm's seeds share their compiled programs.
    """

    def __init__(
        self, plan: Comparison, jobs: Sequence[Job], runners: list[Runner], progress: Progress
    ):
        self._plan, self._runners, self._progress = plan, runners, progress
        self._by_seed = collections.defaultdict(list)
        for job in jobs:
            self._by_seed[job.seed].append(job)
        self._waiting = [job for job in jobs if not job.run.has_result]
        self._running: dict[Runner, Job] = {}
        self._last_arm: dict[Runner, str] = {}
        self._budgets: dict[Job, float] = {}
        self._retried: set[Job] = set()

    def drain(self) -> None:
        while self._waiting or self._running:
            for runner in self._runners:
                if runner not in self._running:
                    self._assign(runner)
            for runner in ready([*self._running]):
                self._collect(runner)

    def _assign(self, runner: Runner) -> None:
        own, taken = self._last_arm.get(runner), {job.arm.folder for job in self._running.values()}
        order = sorted(self._waiting, key=lambda j: (j.arm.folder != own, j.arm.folder in taken))
        for job in order:
            if (amount := self._amount(job)) is None or self._awaits_warm_start(job):
                continue
            now = time.monotonic()
            ages = [now - other.began for other in self._running.values()]
            if job not in self._retried:
                self._progress.announce(job.name, ages, len(self._runners))
            self._waiting.remove(job)
            self._running[runner], self._last_arm[runner], job.began = job, job.arm.folder, now
            settings = job.settings | {"seed": job.seed}
            arguments = self._plan, job.arm, settings, amount, job.run.path, job.name
            runner.submit(run_arms.attempt, *arguments)
            return

    def _collect(self, runner: Runner) -> None:
        job = self._running.pop(runner)
        try:
            runner.result()
        except WorkerDied as death:
            if job not in self._retried:
                # The likeliest cause is memory, so the others go on without this worker.
                if self._runners[1:]:
                    self._runners.remove(runner)
                say(f"{job.name}: {death} It will resume, with {len(self._runners)} at once.")
                self._retried.add(job)
                self._waiting.insert(0, job)
                return
            job.run.close(str(death))
        if job.run.finished:
            self._progress.seconds.append(time.monotonic() - job.began)
        else:
            say(f"{job.name} {'diverged.' if job.run.diverged else f'failed: {job.run.failure}'}")

    def _amount(self, job: Job) -> float | None:
        """Returns the job's budget, 0 if it is to set its seed's, or None if it has to wait.

        A seed's first run that finishes sets it. One that diverged or failed spent too little.
        """
        if self._plan.amount or self._plan.budget == "steps":
            return self._plan.amount
        peers = self._by_seed[job.seed]
        for earlier in peers[: peers.index(job)]:
            if earlier in self._waiting or earlier in self._running.values():
                return None
            if earlier not in self._budgets:
                lines = earlier.run.read("metrics") if earlier.run.finished else []
                self._budgets[earlier] = max(spent(lines, self._plan.budget), default=0)
            if self._budgets[earlier]:
                return self._budgets[earlier]
        return 0

    def _awaits_warm_start(self, job: Job) -> bool:
        """A run has started once it has its copy of the warm start."""
        rivals = [x for x in self._running.values() if x.seed == job.seed and not x.run.started]
        return any(self._warm_start(x) and x.warm_start == self._warm_start(job) for x in rivals)

    def _warm_start(self, job: Job) -> Path | None:
        if job.warm_start is None:
            settings = job.settings | {"seed": job.seed}
            try:
                config = run_arms.run_config(self._plan, job.arm, settings, 0, job.run)
                job.warm_start = run_arms.warm_start(self._plan, config)[0]
            except JaxrlError:  # The run will report it.
                return None
        return job.warm_start
