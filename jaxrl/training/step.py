"""One step of the loop. It names no method: every arrow is a piece of the stage.

curriculum -> task -> rollout -> reward -> selection -> advantage -> objective -> update
    ^------------------------------ feedback ---------------------------'
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl.batch import Batch, collate, merge
from jaxrl.episode import Episode
from jaxrl.errors import JaxrlError
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.process import Meter
from jaxrl.training import cost, summaries
from jaxrl.training.experiment import Experiment
from jaxrl.training.pipeline import Pipeline
from jaxrl.training.stage import Stage
from jaxrl.training.state import Trained, TrainState

_MOST_FAILURES = 3


def train_step(
    experiment: Experiment,
    stage: Stage,
    pipeline: Pipeline,
    state: TrainState,
    step: int,
    done: int,
) -> tuple[TrainState, dict[str, Any], list[Episode]]:
    """Returns the new state, the step's metrics and its episodes. The old state is used up.

    `done` is how many of the stage's steps came before this one.
    """
    meter = Meter()
    batch, state, episodes, line = _collect(stage, pipeline, state, step, meter)
    batch = _scored(stage, state, batch, stage.reads - stage.early, batch.weighted, meter)
    if not stage.offline:
        staleness = np.where(batch.version >= 0, done - batch.version, 0).astype(np.float32)
        batch = batch.updated(columns={"staleness": staleness})
    with meter.phase("update"):
        order = np.random.default_rng([experiment.config.seed, step % 2**32])
        state, learned = _learn(stage, state, batch, done, order, meter)
    with meter.phase("rollout"):
        pipeline.join()
    if learned["skipped"]:
        experiment.note(f"step {step}: the loss or its gradient is not finite; update skipped")
    if stage.offline:
        line = learned | {"truncated": summaries.outcomes(episodes)["truncated"]}
        line |= summaries.costs(meter, int(batch.actions.sum()), experiment.peak_flops)
        return state, {f"sft/{key}": value for key, value in line.items()}, []
    tokens = summaries.sampled_tokens(episodes)
    line |= summaries.critic(batch) | summaries.staleness(batch) | {"tokens/sampled": tokens}
    line |= summaries.costs(meter, tokens, experiment.peak_flops)
    return state, summaries.outcomes(episodes) | learned | line, episodes


def _collect(
    stage: Stage, pipeline: Pipeline, state: TrainState, step: int, meter: Meter
) -> tuple[Batch, TrainState, list[Episode], dict[str, Any]]:
    """Rolls out until enough groups are admitted, or for `selection.rounds` rounds."""
    rollout = stage.config.rollout
    parts, lines, seen, wanted = [], [], [], rollout.prompts
    for attempt in range(stage.config.selection.rounds):
        episodes, chances, curriculum = pipeline.take(state, step, attempt, meter)
        batch = collate(episodes, rollout.max_new_tokens)
        meter.flops += 0 if stage.offline else stage.flops(batch, batch.group >= 0)
        batch = _scored(stage, state, batch, stage.early, batch.group >= 0, meter)
        batch, curriculum, shaping = stage.assess(batch, curriculum, state.shaping)
        state = state._replace(curriculum=curriculum, shaping=shaping)

        admitted = _weighted_groups(batch)
        parts.append((batch, np.isin(batch.group, admitted[:wanted])))
        sources = zip(stage.pool.sources, chances, strict=True)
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
    return batch, state, seen, summaries.means(lines) | {"rounds": len(parts)}


def _weighted_groups(batch: Batch) -> np.ndarray:
    return np.unique(batch.group[batch.weighted])


def _scored(
    stage: Stage, state: TrainState, batch: Batch, names: set[str], rows: np.ndarray, meter: Meter
) -> Batch:
    """Adds those of the named columns that a network computes, for the bool[N] `rows`."""
    scorers: dict[str, Any] = {
        "old_logp": (stage.learner, state.params),
        "ref_logp": (stage.learner, state.reference),
        "value": (stage.critic, state.critic and state.critic.params),
    }
    columns = {}
    with meter.phase("score"):
        for name in sorted(names & scorers.keys()):
            learner, params = scorers[name]
            columns[name] = learner.score(params, state.frozen, batch, rows)
            meter.flops += stage.flops(batch, rows)
    return batch.updated(columns=columns)


def _minibatches(stage: Stage, batch: Batch, order: np.random.Generator) -> Iterator[Batch]:
    """The batch with weight on only some of its groups, for each update of each epoch."""
    groups, passes = _weighted_groups(batch), stage.config.learner
    for _ in range(passes.epochs if len(groups) else 0):
        parts = np.array_split(order.permutation(groups), min(passes.minibatches, len(groups)))
        for chosen in parts:
            rows = np.isin(batch.group, chosen)[:, None]
            yield batch.updated(weights={name: w * rows for name, w in batch.weights.items()})


def _learn(
    stage: Stage,
    state: TrainState,
    batch: Batch,
    done: int,
    order: np.random.Generator,
    meter: Meter,
) -> tuple[TrainState, dict[str, float]]:
    policy, critic = Trained(state.params, state.optimizer), state.critic
    rate, failures, skipped, lines = float(stage.learning_rate(done)), int(state.failures), 0, []
    warming_up = critic is not None and done < stage.config.critic.warmup
    for part in _minibatches(stage, batch, order):
        line: dict[str, float] = {}
        critic_applied = policy_applied = True
        if stage.critic and critic:
            critic_rate = stage.config.critic.optimizer.learning_rate
            critic, found, critic_applied = stage.critic.update(
                critic, state.frozen, part, critic_rate
            )
            line |= {f"critic/{key}": value for key, value in found.items()}
        if not warming_up:
            policy, found, policy_applied = stage.learner.update(policy, state.frozen, part, rate)
            line |= found
        passes = cost.passes_per_update(bool(state.frozen)) * (bool(critic) + (not warming_up))
        meter.flops += passes * stage.flops(part, part.weighted)
        lines.append(line)
        failures = 0 if critic_applied and policy_applied else failures + 1
        skipped += failures > 0
        if failures == _MOST_FAILURES:
            raise JaxrlError(
                f"Training diverged: the loss was not finite {failures} times in a row, and those "
                "updates were skipped. Lower the learning rate, or check the loss and the rewards."
            )
    count = meshes.put(np.int32(failures), state.failures.sharding)
    state = state._replace(**policy._asdict(), critic=critic, failures=count)
    extra = {"skipped": skipped, "learning_rate": 0.0 if warming_up else rate}
    return state, {"loss": 0.0} | summaries.means(lines) | extra
