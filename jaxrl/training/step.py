"""One step of the loop. It names no method: every arrow is a piece of the stage.

curriculum -> task -> rollout -> reward -> selection -> advantage -> objective -> update
    ^------------------------------ feedback ---------------------------'
"""

import math
from typing import Any

import jax
import numpy as np

from jaxrl.batch import Batch, collate, merge
from jaxrl.episode import Episode
from jaxrl.errors import JaxrlError
from jaxrl.rollouts.single_turn import Actor
from jaxrl.runtime.process import Meter
from jaxrl.training import summaries
from jaxrl.training.experiment import Experiment
from jaxrl.training.stage import Stage
from jaxrl.training.state import TrainState

_MOST_FAILURES = 3


def train_step(
    experiment: Experiment, stage: Stage, state: TrainState, step: int, learning_rate: float
) -> tuple[TrainState, dict[str, Any], list[Episode]]:
    """Returns the new state, the step's metrics and its episodes. The old state is used up."""
    meter = Meter()
    batch, state, episodes, line = _collect(experiment, stage, state, step, meter)
    with meter.phase("update"):
        order = np.random.default_rng([experiment.config.seed, step % 2**32])
        state, learned = _learn(stage, state, batch, learning_rate, order)
    if learned["skipped"]:
        experiment.note(f"step {step}: the loss or its gradient is not finite; update skipped")
    learned["learning_rate"] = learning_rate
    if stage.offline:
        line = {f"sft/{key}": value for key, value in (learned | meter.read()).items()}
        return state, line | {"sft/truncated": summaries.outcomes(episodes)["truncated"]}, []
    line |= {"tokens/sampled": sum(len(episode.ids) for episode in episodes)}
    return state, summaries.outcomes(episodes) | learned | line | meter.read(), episodes


@jax.jit
def _keys(seed: int, step: int, attempt: int) -> tuple[jax.Array, jax.Array]:
    """Randomness is a function of the step, so a checkpoint needs no generator."""
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), attempt)
    return jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)


def _collect(
    experiment: Experiment, stage: Stage, state: TrainState, step: int, meter: Meter
) -> tuple[Batch, TrainState, list[Episode], dict[str, Any]]:
    """Rolls out until enough groups are admitted, or for `selection.rounds` rounds."""
    rollout = stage.config.rollout
    actor = Actor(experiment.sampler, state.params, stage.decoding, rollout.group)
    curriculum, shaping = state.curriculum, state.shaping
    parts, lines, seen, wanted = [], [], [], rollout.prompts
    for attempt in range(stage.config.selection.rounds):
        problem_key, token_key = _keys(experiment.config.seed, step, attempt)
        chosen, chances, curriculum = stage.choose(curriculum, problem_key)
        with meter.phase("rollout"):
            prompts = [experiment.train[index] for index in np.asarray(chosen).tolist()]
            episodes = stage.rollout(actor, prompts, token_key)
        with meter.phase("reward"):
            if not stage.offline:
                experiment.grader.grade(episodes, step)
        with meter.phase("score"):
            batch = _scored(stage, state, collate(episodes, rollout.max_new_tokens))
        batch, curriculum, shaping = stage.assess(batch, curriculum, shaping)

        admitted = np.unique(batch.group[batch.weights["default"].any(-1)])
        parts.append((batch, np.isin(batch.group, admitted[:wanted])))
        sources = zip(experiment.pool.sources, np.asarray(chances).tolist(), strict=True)
        lines.append(
            {f"curriculum/prob/{source}": chance for source, chance in sources}
            | {k: float(v.sum()) / len(v) for k, v in batch.rewards.items() if k != "outcome"}
            | {"admitted": len(admitted) / rollout.prompts}
        )
        seen += episodes
        if (wanted := wanted - len(admitted)) <= 0:
            break
    if parts[1:]:
        batch = merge(parts, len(batch.group))
    state = state._replace(curriculum=curriculum, shaping=shaping)
    return batch, state, seen, summaries.means(lines) | {"rounds": len(parts)}


def _scored(stage: Stage, state: TrainState, batch: Batch) -> Batch:
    """Adds the columns that some piece reads."""
    weights: dict[str, Any] = {"old_logp": state.params, "ref_logp": state.reference}
    wanted = sorted(stage.reads & weights.keys())
    return batch.updated(
        columns={name: stage.learner.logprobs(weights[name], batch) for name in wanted}
    )


def _learn(
    stage: Stage, state: TrainState, batch: Batch, learning_rate: float, order: np.random.Generator
) -> tuple[TrainState, dict[str, float]]:
    """Passes over the batch in minibatches of whole groups."""
    passes, learner = stage.config.learner, stage.learner
    params, optimizer, failures = state.params, state.optimizer, int(state.failures)
    groups = np.unique(batch.group[batch.weights["default"].any(-1)])
    lines, skipped = [], 0
    for _ in range(passes.epochs if len(groups) else 0):
        for chosen in np.array_split(
            order.permutation(groups), min(passes.minibatches, len(groups))
        ):
            rows = np.isin(batch.group, chosen)[:, None]
            part = batch.updated(weights={name: w * rows for name, w in batch.weights.items()})
            gradient, line = learner.gradient(params, part)
            lines.append(line)
            if math.isfinite(line["loss"]) and math.isfinite(line["gradient_norm"]):
                params, optimizer, finite = learner.apply(
                    params, optimizer, gradient, learning_rate
                )
                failures = 0
            else:
                finite, failures, skipped = failures + 1 < _MOST_FAILURES, failures + 1, skipped + 1
            del gradient  # Before the next minibatch makes its own.
            if not finite:
                raise JaxrlError(
                    "Training diverged: the loss or the update is not finite, and no checkpoint "
                    "holds its effect. Lower optimizer.learning_rate, or check the loss and the "
                    "size of the rewards."
                )
    count = jax.device_put(np.int32(failures), state.failures.sharding)
    state = state._replace(params=params, optimizer=optimizer, failures=count)
    return state, {"loss": 0.0} | summaries.means(lines) | {"skipped": skipped}
