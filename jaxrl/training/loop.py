"""Runs the stages step by step: evaluating, logging, saving and stopping."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxrl.episode import Episode
from jaxrl.errors import JaxrlError
from jaxrl.runtime import hosts, monitors
from jaxrl.runtime.monitors import Monitor
from jaxrl.runtime.process import deferred_signals
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.training import summaries
from jaxrl.training.budgets import tokens_of
from jaxrl.training.course import Course
from jaxrl.training.experiment import Experiment
from jaxrl.training.journal import Journal
from jaxrl.training.pipeline import Pipeline
from jaxrl.training.schema import storable
from jaxrl.training.state import TrainState
from jaxrl.training.step import train_step


def run_loop(
    experiment: Experiment,
    folder: RunFolder | None,
    watchers: Sequence[Monitor] = (),
    until: int | None = None,
) -> tuple[TrainState, list[dict[str, Any]]]:
    """Trains from the folder's latest checkpoint to the end, or to the step `until`."""
    config, spans = experiment.config, experiment.spans
    first, journal, mesh = min(spans[0].start, 0), Journal(experiment, folder), experiment.rig.mesh
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.set_mesh(mesh))
        if (done := journal.open()) is not None:
            first = done + 1
            experiment.note(f"Resuming after step {done}.")
        experiment.load_models()
        for monitor in _monitors(experiment, folder, first):
            watchers = [*watchers, stack.enter_context(contextlib.closing(monitor))]
        course = stack.enter_context(contextlib.closing(Course(experiment)))
        if done is None:
            state = course.initial_state()
        else:
            index = _stage_at(spans, done)
            stage, state, stored = journal.restore(done, experiment.stages[index])
            course.enter(index, stage, stored)
        signals = stack.enter_context(deferred_signals())

        step, ended = first, journal.ended or (done is not None and done == until)
        while not ended:
            line: dict[str, Any] = {"step": step}
            episodes: list[Episode] = []
            if (index := _stage_at(spans, step)) != course.index:
                # Frees the old optimizer's state before the new one's is made.
                state = state._replace(optimizer=None, reference=None, delayed=None, critic=None)
                state, opening = course.open(index, state, step)
                line |= opening
            if step:
                pipeline = course.pipeline
                with (
                    _saving_on_error(journal, state, pipeline, step),
                    _profiled(config, folder, step),
                ):
                    state, metrics, episodes = train_step(pipeline, state, step)
                if opening_tokens := tokens_of(line):
                    metrics["tokens/sampled"] = opening_tokens + tokens_of(metrics)
                line |= {"stage": pipeline.stage.name, **metrics}
            if (ended := journal.ends_with(line)) or experiment.evaluates_at(step):
                line |= course.evaluate(state, step)
            journal.record(line, summaries.transcripts(episodes, step, config.log.samples))
            for watcher in watchers:
                watcher.record(line)
            ended, every = ended or step == until, config.checkpoint.every
            stop = max(hosts.gathered(mesh, max(signals, default=0)))
            if stop or ended or (every and step % every == 0):
                journal.save(state, course.pipeline.stored)
                if stop and (not ended or step == until):
                    _stop(stop, step, folder)
            step += 1
        return state, journal.metrics()


def _stage_at(spans: Sequence[range], step: int) -> int:
    return next(
        (index for index, span in enumerate(spans) if span and step < span.stop), len(spans) - 1
    )


@contextlib.contextmanager
def _saving_on_error(
    journal: Journal, state: TrainState, pipeline: Pipeline, step: int
) -> Iterator[None]:
    """Keeps the finished steps when, say, a reward raises, unless an update has begun."""
    carried = pipeline.carried.copy()
    try:
        yield
    except JaxrlError:
        # Rollouts in flight move on during a step, so only its end can be saved.
        savable = step > pipeline.span.start and not pipeline.stage.config.overlap.staleness
        if savable and not any(leaf.is_deleted() for leaf in jax.tree.leaves(state)):
            pipeline.carried = carried
            journal.save(state, pipeline.stored)
        raise


def _profiled(config: Any, folder: RunFolder | None, step: int) -> Any:
    if folder is None or step != config.log.profile:
        return contextlib.nullcontext()
    return jax.profiler.trace(folder.path / "profile", create_perfetto_trace=hosts.leads())


def _stop(number: int, step: int, folder: RunFolder | None) -> None:
    resume = f" Go on with: jaxrl train --workdir={folder.path}" if folder else ""
    monitors.say(f"Stopped after step {step}.{resume}")
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _monitors(experiment: Experiment, folder: RunFolder | None, first: int) -> Iterator[Monitor]:
    log = experiment.config.log
    if folder is None and (log.tensorboard or log.wandb or log.profile):
        raise JaxrlError(
            "log.tensorboard, log.wandb and log.profile need a workdir for their files."
        )
    if not hosts.leads():
        return
    if log.progress:
        names = (stage.name for stage in experiment.stages)
        yield monitors.Progress(dict(zip(names, experiment.spans, strict=True)))
    if folder and log.tensorboard:
        yield monitors.TensorBoard(folder.path, first)
    if folder and log.wandb:
        yield monitors.WeightsAndBiases(folder.path, log.wandb, storable(experiment.config))
