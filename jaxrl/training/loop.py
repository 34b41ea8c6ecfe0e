"""Runs the stages step by step: evaluating, logging, saving and stopping."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxrl.episode import Episode
from jaxrl.errors import JaxrlError
from jaxrl.runtime import monitors
from jaxrl.runtime.monitors import Monitor
from jaxrl.runtime.process import deferred_signals
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.training import summaries
from jaxrl.training.experiment import Experiment
from jaxrl.training.journal import Journal
from jaxrl.training.schema import storable
from jaxrl.training.state import TrainState
from jaxrl.training.step import train_step


def run_loop(
    experiment: Experiment, folder: RunFolder | None, watchers: Sequence[Monitor] = ()
) -> tuple[TrainState, list[dict[str, Any]]]:
    """Trains from the folder's latest checkpoint to the end. Returns the state and the metrics."""
    config, stages, spans = experiment.config, experiment.stages, experiment.spans
    first, last = min(spans[0].start, 0), spans[-1].stop - 1
    journal = Journal(experiment, folder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.set_mesh(experiment.mesh))
        if (done := journal.open(last)) is not None:
            first = done + 1
            experiment.note(f"Resuming after step {done} of {last}.")
        for monitor in _monitors(experiment, folder, first):
            watchers = [*watchers, stack.enter_context(contextlib.closing(monitor))]
        index = _stage_at(spans, first if done is None else done)
        if done is None:
            state = stages[index].begin(experiment.initial_params())
        else:
            state = journal.restore(done, index)
        signals = stack.enter_context(deferred_signals())

        for step in range(first, last + 1):
            if (current := _stage_at(spans, step)) != index:
                # Frees the old optimizer's state before the new one's is made.
                state = state._replace(optimizer=None, reference=None, critic=None)
                index, state = current, stages[current].begin(state.params)
            line: dict[str, Any] = {"step": step}
            episodes: list[Episode] = []
            if step:
                stage, taken = stages[index], spans[index].index(step)
                with _saving_on_error(journal, state, mid_stage=taken > 0):
                    state, metrics, episodes = train_step(experiment, stage, state, step, taken)
                line |= {"stage": stage.name, **metrics}
            if step == last or experiment.evaluates_at(step):
                line |= experiment.evaluate(state.params, step)
            journal.record(line, summaries.transcripts(episodes, step, config.log.samples))
            for watcher in watchers:
                watcher.record(line)
            every = config.checkpoint.every
            if signals or step == last or (every and step % every == 0):
                journal.save(state)
                if signals and step < last:
                    _stop(signals[0], step, folder)
    return state, journal.lines


def _stage_at(spans: Sequence[range], step: int) -> int:
    return next(
        (index for index, span in enumerate(spans) if span and step < span.stop), len(spans) - 1
    )


@contextlib.contextmanager
def _saving_on_error(journal: Journal, state: TrainState, mid_stage: bool) -> Iterator[None]:
    """Keeps the finished steps when, say, a reward raises, unless an update has begun."""
    try:
        yield
    except JaxrlError:
        if mid_stage and not any(leaf.is_deleted() for leaf in jax.tree.leaves(state)):
            journal.save(state)
        raise


def _stop(number: int, step: int, folder: RunFolder | None) -> None:
    resume = f" Go on with: jaxrl train --workdir={folder.path}" if folder else ""
    monitors.say(f"Stopped after step {step}.{resume}")
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _monitors(experiment: Experiment, folder: RunFolder | None, first: int) -> Iterator[Monitor]:
    log = experiment.config.log
    if log.progress:
        names = (stage.name for stage in experiment.stages)
        yield monitors.Progress(dict(zip(names, experiment.spans, strict=True)))
    if folder is None:
        if log.tensorboard or log.wandb:
            raise JaxrlError("log.tensorboard and log.wandb need a workdir to keep their files in.")
        return
    if log.tensorboard:
        yield monitors.TensorBoard(folder.path, first)
    if log.wandb:
        yield monitors.WeightsAndBiases(folder.path, log.wandb, storable(experiment.config))
