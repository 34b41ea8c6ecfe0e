"""One step of the loop. It names no method: every arrow is a piece of the stage.

curriculum -> task -> rollout -> reward -> selection -> advantage -> objective -> update
    ^------------------------------ feedback ---------------------------'
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.batch import Batch, collate, merge
from jaxrl.episode import Episode
from jaxrl.errors import JaxrlError
from jaxrl.rollouts.episodes import Actor
from jaxrl.runtime.process import Meter
from jaxrl.training import summaries
from jaxrl.training.experiment import Experiment
from jaxrl.training.stage import Stage
from jaxrl.training.state import Trained, TrainState

_MOST_FAILURES = 3


def train_step(
    experiment: Experiment, stage: Stage, state: TrainState, step: int, done: int
) -> tuple[TrainState, dict[str, Any], list[Episode]]:
    """Returns the new state, the step's metrics and its episodes. The old state is used up.

    `done` is how many of the stage's steps came before this one.
    """
    meter = Meter()
    batch, state, episodes, line = _collect(experiment, stage, state, step, meter)
    with meter.phase("update"):
        order = np.random.default_rng([experiment.config.seed, step % 2**32])
        state, learned = _learn(stage, state, batch, done, order)
    if learned["skipped"]:
        experiment.note(f"step {step}: the loss or its gradient is not finite; update skipped")
    if stage.offline:
        line = learned | {"truncated": summaries.outcomes(episodes)["truncated"]} | meter.read()
        return state, {f"sft/{key}": value for key, value in line.items()}, []
    line |= summaries.critic(batch) | {"tokens/sampled": summaries.sampled_tokens(episodes)}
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
    actor = Actor(experiment.sampler, state.params, stage.decoding, rollout.group, experiment.tools)
    curriculum, shaping = state.curriculum, state.shaping
    parts, lines, seen, wanted = [], [], [], rollout.prompts
    for attempt in range(stage.config.selection.rounds):
        problem_key, token_key = _keys(experiment.config.seed, step, attempt)
        chosen, chances, curriculum = stage.choose(curriculum, problem_key)
        with meter.phase("rollout"):
            prompts = [stage.prompts[index] for index in np.asarray(chosen).tolist()]
            episodes = stage.rollout(actor, prompts, token_key)
        with meter.phase("reward"):
            if not stage.offline:
                experiment.grader.grade(episodes, step)
        with meter.phase("score"):
            batch = _scored(stage, state, collate(episodes, rollout.max_new_tokens))
        batch, curriculum, shaping = stage.assess(batch, curriculum, shaping)

        admitted = _weighted_groups(batch)
        parts.append((batch, np.isin(batch.group, admitted[:wanted])))
        sources = zip(stage.pool.sources, np.asarray(chances).tolist(), strict=True)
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


def _weighted_groups(batch: Batch) -> np.ndarray:
    return np.unique(batch.group[batch.weights["default"].any(-1)])


def _scored(stage: Stage, state: TrainState, batch: Batch) -> Batch:
    """Adds the columns that some piece reads."""
    columns = {}
    if "old_logp" in stage.reads:
        columns["old_logp"] = stage.learner.score(state.params, batch)
    if state.reference:
        columns["ref_logp"] = stage.learner.score(state.reference, batch)
    if stage.critic and state.critic:
        columns["value"] = stage.critic.score(state.critic.params, batch)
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
    stage: Stage, state: TrainState, batch: Batch, done: int, order: np.random.Generator
) -> tuple[TrainState, dict[str, float]]:
    policy, critic = Trained(state.params, state.optimizer), state.critic
    rate, failures, skipped, lines = float(stage.learning_rate(done)), int(state.failures), 0, []
    warming_up = critic is not None and done < stage.config.critic.warmup
    for part in _minibatches(stage, batch, order):
        line: dict[str, float] = {}
        critic_applied = policy_applied = True
        if stage.critic and critic:
            critic_rate = stage.config.critic.optimizer.learning_rate
            critic, found, critic_applied = stage.critic.update(critic, part, critic_rate)
            line |= {f"critic/{key}": value for key, value in found.items()}
        if not warming_up:
            policy, found, policy_applied = stage.learner.update(policy, part, rate)
            line |= found
        lines.append(line)
        failures = 0 if critic_applied and policy_applied else failures + 1
        skipped += failures > 0
        if failures == _MOST_FAILURES:
            raise JaxrlError(
                f"Training diverged: the loss was not finite {failures} times in a row, and those "
                "updates were skipped. Lower the learning rate, or check the loss and the rewards."
            )
    count = jax.device_put(np.int32(failures), state.failures.sharding)
    state = state._replace(**policy._asdict(), critic=critic, failures=count)
    extra = {"skipped": skipped, "learning_rate": 0.0 if warming_up else rate}
    return state, {"loss": 0.0} | summaries.means(lines) | extra
