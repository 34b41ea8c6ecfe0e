"""A stage's pieces, built from its config, checked against each other and jitted."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.batch import Batch, collate
from jaxrl.curricula import Feedback, Pool
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.models.scoring import Policy
from jaxrl.models.transformer import Params
from jaxrl.models.value import ValueNetwork
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.decode import Decoding
from jaxrl.training import cost
from jaxrl.training.checks import blaming, columns_needed
from jaxrl.training.learner import Learner, placed
from jaxrl.training.micro_batches import Limits
from jaxrl.training.objective import Objective, value_objective
from jaxrl.training.optimizers import schedule_inputs
from jaxrl.training.rig import Rig
from jaxrl.training.schema import PIECE_SETS, PIECES
from jaxrl.training.state import Trained, TrainState


def decoding_of(rollout: ConfigDict, stop_ids: tuple[int, ...]) -> Decoding:
    settings = {field.name: rollout[field.name] for field in dataclasses.fields(Decoding)}
    settings |= dict(stop_ids=(*stop_ids, *rollout.stop_ids), stop_strings=(*rollout.stop_strings,))
    return Decoding(**settings)


class Stage:
    """Some steps of the loop under one set of pieces.

    Attributes:
        offline: Whether its episodes are read from data, with no sampling and no reward.
        reads: The batch columns that some piece needs.
        early: Those needed before selection. The others are computed for admitted rows alone.
        columns: Those that the loss sees, by name.
        resident: The bytes of one device that the train state takes.
        critic: The value network's learner, if a piece reads "value".
    """

    def __init__(
        self, config: ConfigDict, prompts: Sequence[Prompt], rig: Rig, stop_ids: tuple[int, ...]
    ):
        self.config, self.name, self.prompts = config, config.name, prompts
        self._mesh, self._network = rig.mesh, rig.network
        self.pool = Pool.of([prompt.problem.source for prompt in prompts])
        self.decoding = decoding_of(config.rollout, stop_ids)
        self.rollout, self._advantage = self._piece("rollout.method"), self._piece("advantage")
        self.offline = pieces.traits(self.rollout).offline
        self._gates, shaping = self._pieces("selection.gates"), self._pieces("shaping")
        self._adjustments = self._pieces("adjustments")
        objective = Objective.build(config.loss, self._piece("correction"))
        terms = {f"loss.{name}": term for name, (_, term) in objective.terms.items()}
        first = {"advantage": self._advantage, **self._adjustments, **self._gates, **shaping}
        used = {**first, **terms, "correction": objective.correction}
        self.reads = columns_needed(config, used, self.offline)
        self.early = {name for piece in first.values() for name in pieces.traits(piece).reads}
        with blaming("shaping"):
            self._shaping = {key: pieces.stateful(piece) for key, piece in shaping.items()}
        with blaming("curriculum"):
            self._curriculum = self._piece("curriculum")(self.pool)
        with blaming("schedule"):
            schedule = self._piece("schedule")
            offered = {"learning_rate": config.optimizer.learning_rate, "steps": config.steps}
            inputs = {key: offered[key] for key in schedule_inputs(schedule)}
            self.fixed_length, self.learning_rate = "steps" in inputs, jax.jit(schedule(**inputs))

        network = rig.network.clone(remat=config.learner.remat)
        policy = Policy(network, config.rollout.temperature)
        self.learner = self._learner(policy, objective, "optimizer")
        self._values, self.critic = ValueNetwork(network), None
        if "value" in self.reads:
            loss = functools.partial(value_objective, self._piece("critic.loss"))
            self.critic = self._learner(self._values, loss, "critic.optimizer")
        shapes = self.shapes()
        self._dry_run(shapes)
        self.resident = meshes.device_bytes(shapes)
        # The gradient is summed in one more copy of the weights. The rest allows for fragments.
        room = int(0.95 * rig.memory) - self.resident - meshes.device_bytes(shapes.params)
        limits = dataclasses.replace(self.learner.limits, room=room)
        self.learner = dataclasses.replace(self.learner, limits=limits)
        self.critic = self.critic and dataclasses.replace(self.critic, limits=limits)

    def begin(self, params: Params, frozen: Params) -> TrainState:
        """The state at the start of the stage. Only the weights carry over from the one before."""
        return self._begin(params)._replace(params=params, frozen=frozen)

    def shapes(self) -> TrainState:
        return meshes.abstract(
            self._mesh, jax.eval_shape(self.begin, *self._network.split_shapes())
        )

    def flops(self, batch: Batch, rows: np.ndarray) -> float:
        return cost.batch_flops(self._network.architecture, batch, rows)

    @functools.partial(jax.jit, static_argnums=0)
    def choose(self, curriculum: Any, key: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
        """The next problems, each source's probability, and the curriculum's new state."""
        problems, state = self._curriculum.sample(curriculum, key, self.config.rollout.prompts)
        chex.assert_shape(problems, (self.config.rollout.prompts,))
        chances = self._curriculum.probabilities(curriculum)
        return meshes.whole(problems), meshes.whole(chances), self._settled(state)

    def assess(self, batch: Batch, curriculum: Any, shaping: Any) -> tuple[Batch, Any, Any]:
        """Shapes rewards, zeroes the weights of rejected rows, adds advantages and feeds back."""
        fields, *states = self._assess(meshes.shard_rows(self._mesh, batch), curriculum, shaping)
        return batch.updated(**jax.device_get(fields)), states[0], states[1]

    @functools.partial(jax.jit, static_argnums=0)
    def _assess(self, batch: Batch, curriculum: Any, shaping: Any) -> tuple[Any, Any, Any]:
        shaping = dict(shaping)
        for key, shaper in self._shaping.items():
            with blaming(key):
                reward, shaping[key] = shaper.update(shaping[key], batch)
                batch = batch.updated(rewards={key: reward})
        admitted = batch.scored | self.offline
        for key, gate in self._gates.items():
            with blaming(key):
                admitted &= gate(batch)
        weights = {name: stream * admitted[:, None] for name, stream in batch.weights.items()}
        with blaming("advantage"):
            found = self._advantage(batch.updated(weights=weights))
            columns = dict(found) if isinstance(found, dict) else {"advantage": found}
            for name, column in columns.items():
                chex.assert_shape(column, batch.tokens.shape[: column.ndim])
                columns[name] = jnp.where(batch.actions, column.reshape(len(admitted), -1), 0.0)
        with blaming("curriculum"):
            feedback = Feedback.of(batch.updated(columns=columns), self.pool)
            curriculum = self._curriculum.update(curriculum, feedback)
        for key, adjust in self._adjustments.items():
            with blaming(key):
                adjusted = adjust(batch.updated(weights=weights, columns=columns))
                chex.assert_equal_shape([adjusted, batch.tokens])
                columns["advantage"] = jnp.where(batch.actions, adjusted, 0.0)
        fields = meshes.whole(dict(rewards=batch.rewards, weights=weights, columns=columns))
        return fields, self._settled(curriculum), self._settled(shaping)

    @functools.partial(jax.jit, static_argnums=0)
    def _begin(self, params: Params) -> TrainState:
        with blaming("curriculum"):
            curriculum = self._curriculum.init()
        with blaming("optimizer or clip"):
            optimizer = self.learner.optimizer(self.config.optimizer.learning_rate).init(params)
        critic = None
        if self.critic:
            values, rate = (
                self._values.start_from(params),
                self.config.critic.optimizer.learning_rate,
            )
            with blaming("critic.optimizer"):
                critic = Trained(values, self.critic.optimizer(rate).init(values))
        state = TrainState(
            params={},
            frozen={},
            # A copy, because each update gives the policy's own buffers away.
            reference=jax.tree.map(jnp.copy, params) if "ref_logp" in self.reads else None,
            optimizer=optimizer,
            critic=critic,
            curriculum=curriculum,
            shaping={key: shaper.init() for key, shaper in self._shaping.items()},
            failures=jnp.int32(0),
        )
        return self._settled(state)

    def _settled(self, state: Any) -> Any:
        """Gives a state the types and shardings that it has when read from a checkpoint."""
        strong = jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)
        return placed(self._mesh, strong)

    def _piece(self, key: str) -> functools.partial[Any]:
        built = pieces.build(self.config[key], PIECES[key])
        takes_kernels = "kernels" in inspect.signature(built).parameters
        scan = self._network.kernels.scan
        return functools.partial(built, kernels=scan) if takes_kernels else built

    def _pieces(self, key: str) -> dict[str, functools.partial[Any]]:
        specs = self.config[key].items()
        return {f"{key}.{name}": pieces.build(spec, PIECE_SETS[key]) for name, spec in specs}

    def _learner(self, network: Any, objective: Any, optimizer_key: str) -> Learner:
        clip, rule = self._piece("clip"), self._piece(optimizer_key)
        rollout, passes = self.config.rollout, self.config.learner
        prompts, shards = -(-rollout.prompts // passes.minibatches), meshes.row_shards(self._mesh)
        return Learner(
            network,
            self._mesh,
            objective,
            self._piece("normalizer"),
            lambda rate: optax.named_chain(("clip", clip()), ("rule", rule(learning_rate=rate))),
            Limits(
                passes.micro_tokens, prompts, rollout.group, shards, meshes.platform(self._mesh)
            ),
        )

    def lower_assess(self, state: TrainState, prompt: int) -> Any:
        batch = self._blank_batch(prompt, self.decoding.max_new_tokens)
        inputs = meshes.abstract_rows(self._mesh, batch), state.curriculum, state.shaping
        return Stage._assess.lower(self, *inputs)

    def _blank_batch(self, prompt: int, tokens: int) -> Batch:
        asked = dataclasses.replace(self.prompts[0], ids=[0] * prompt)
        one = collate([Episode(asked, 0, [Span(Source.POLICY, [0] * tokens)], "")], tokens)
        one = one.updated(columns=dict.fromkeys(self.reads, one.behavior_logp))
        rows = self.config.rollout.prompts * self.config.rollout.group
        return jax.tree.map(lambda x: np.broadcast_to(x, (rows, *x.shape[1:])), one)

    def _dry_run(self, state: TrainState) -> None:
        """Traces every piece on shapes alone, so that a faulty one fails before weights load."""
        batch = self._blank_batch(1, 1)
        column = batch.behavior_logp
        with blaming("curriculum"):
            jax.eval_shape(lambda state: self.choose(state, jax.random.key(0)), state.curriculum)
        fields, _, _ = jax.eval_shape(self._assess, batch, state.curriculum, state.shaping)
        sampled = {} if self.offline else dict.fromkeys(("behavior_logp", "staleness"), column)
        self.columns = batch.columns | fields["columns"] | sampled
        inputs = batch.weights, self.columns
        with blaming("normalizer"):
            jax.eval_shape(self.learner.normalizer, column, batch.budget)
        with blaming("loss or correction"):
            jax.eval_shape(functools.partial(self.learner.objective), column, column, *inputs)
        if self.critic:
            with blaming("critic.loss"):
                jax.eval_shape(self.critic.objective, column, *inputs)

        def update(rate: jax.Array, params: Params, state: Any) -> Any:
            return self.learner.optimizer(rate).update(params, state, params)

        with blaming("optimizer or clip"):
            jax.eval_shape(update, 0.0, state.params, state.optimizer)
