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
from jaxrl.training.experiment import Experiment
from jaxrl.training.journal import Journal
from jaxrl.training.pipeline import Pipeline
from jaxrl.training.schema import storable
from jaxrl.training.state import TrainState
from jaxrl.training.step import train_step


def run_loop(
    experiment: Experiment, folder: RunFolder | None, watchers: Sequence[Monitor] = ()
) -> tuple[TrainState, list[dict[str, Any]]]:
    """Trains from the folder's latest checkpoint to the end. Returns the state and the metrics."""
    config, stages, spans = experiment.config, experiment.stages, experiment.spans
    first, last = min(spans[0].start, 0), spans[-1].stop - 1
    journal, mesh = Journal(experiment, folder), experiment.rig.mesh
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.set_mesh(mesh))
        if (done := journal.open(last)) is not None:
            first = done + 1
            experiment.note(f"Resuming after step {done} of {last}.")
        for monitor in _monitors(experiment, folder, first):
            watchers = [*watchers, stack.enter_context(contextlib.closing(monitor))]
        index = _stage_at(spans, first if done is None else done)
        flights: list[Any] = []
        if done is None:
            state = stages[index].begin(*experiment.initial_params())
        else:
            state, flights = journal.restore(done, index)
        pipeline = Pipeline(experiment, stages[index], spans[index], flights)
        stack.callback(lambda: pipeline.close())
        signals = stack.enter_context(deferred_signals())

        for step in range(first, last + 1):
            if (current := _stage_at(spans, step)) != index:
                # Frees the old optimizer's state before the new one's is made.
                state = state._replace(optimizer=None, reference=None, critic=None)
                index, state = current, stages[current].begin(state.params, state.frozen)
                pipeline.close()
                pipeline = Pipeline(experiment, stages[index], spans[index])
            line: dict[str, Any] = {"step": step}
            episodes: list[Episode] = []
            if step:
                stage, taken = stages[index], spans[index].index(step)
                # Rollouts in flight move on during a step, so only its end can be saved.
                savable = taken > 0 and not stage.config.overlap.staleness
                with _saving_on_error(journal, state, savable), _profiled(config, folder, step):
                    state, metrics, episodes = train_step(
                        experiment, stage, pipeline, state, step, taken
                    )
                line |= {"stage": stage.name, **metrics}
            if step == last or experiment.evaluates_at(step):
                line |= experiment.evaluate(state.weights, step)
            journal.record(line, summaries.transcripts(episodes, step, config.log.samples))
            for watcher in watchers:
                watcher.record(line)
            stop, every = (
                max(hosts.gathered(mesh, max(signals, default=0))),
                config.checkpoint.every,
            )
            if stop or step == last or (every and step % every == 0):
                journal.save(state, pipeline.stored)
                if stop and step < last:
                    _stop(stop, step, folder)
    return state, journal.lines


def _stage_at(spans: Sequence[range], step: int) -> int:
    return next(
        (index for index, span in enumerate(spans) if span and step < span.stop), len(spans) - 1
    )


@contextlib.contextmanager
def _saving_on_error(journal: Journal, state: TrainState, savable: bool) -> Iterator[None]:
    """Keeps the finished steps when, say, a reward raises, unless an update has begun."""
    try:
        yield
    except JaxrlError:
        if savable and not any(leaf.is_deleted() for leaf in jax.tree.leaves(state)):
            journal.save(state, list)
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
