"""A stage's pieces, built from its config and checked against each other."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.batch import Batch, collate
from jaxrl.curricula import Curriculum, Pool
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models.scoring import Policy
from jaxrl.models.transformer import Params
from jaxrl.models.value import ValueNetwork
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.decode import Decoding
from jaxrl.training import cost, optimizers
from jaxrl.training.assessor import Assessor, settled
from jaxrl.training.checks import blaming, columns_needed
from jaxrl.training.learner import Learner
from jaxrl.training.micro_batches import Limits
from jaxrl.training.objective import Objective, value_objective
from jaxrl.training.rig import Rig
from jaxrl.training.schema import PIECE_SETS, PIECES, plain
from jaxrl.training.state import Trained, TrainState


def decoding_of(rollout: ConfigDict, stop_ids: tuple[int, ...]) -> Decoding:
    settings = {field.name: rollout[field.name] for field in dataclasses.fields(Decoding)}
    settings |= dict(stop_ids=(*stop_ids, *rollout.stop_ids), stop_strings=(*rollout.stop_strings,))
    return Decoding(**settings)


class Stage:
    """Some steps of the loop under one set of pieces.

    Attributes:
        built: Its pieces, by config key.
        offline: Whether its episodes are read from data, with no sampling and no reward.
        kept: Which of the stage's problems a subset left, if one did.
        reads: The batch columns that some piece needs.
        early: Those needed before selection. The others are computed for admitted rows alone.
        columns: Those that the loss sees, by name.
        resident: The bytes of one device that the train state takes.
        critic: The value network's learner, if a piece reads "value".
    """

    def __init__(
        self,
        config: ConfigDict,
        prompts: Sequence[Prompt],
        rig: Rig,
        stop_ids: tuple[int, ...],
        keeps_origin: bool = False,
    ):
        self.config, self.name, self.prompts = config, config.name, prompts
        self._mesh, self._network, self._keeps_origin = rig.mesh, rig.network, keeps_origin
        self.kept: list[int] | None = None
        self.built: dict[str, pieces.Bound] = {}
        self.decoding = decoding_of(config.rollout, stop_ids)
        self.rollout, self.subsets = self._piece("rollout.method"), self._pieces("subset")
        self.offline = pieces.traits(self.rollout).offline
        self._limits = [self._piece(f"rollout.{name}_schedule") for name in ("length", "turn")]
        self.refill = self._piece("selection.refill")()
        self.assessor = self._assessor()
        assessing = self.built.values()
        self.early = {name for piece in assessing for name in pieces.traits(piece).reads}
        objective = Objective.build(plain(config.loss), self._piece("correction"))
        self.built |= {f"loss.{name}": term for name, _, term in objective.terms}  # type: ignore[misc]
        self.reads = columns_needed(config, self.built, self.offline)
        with blaming("schedule"):
            schedule = self._piece("schedule", learning_rate=config.optimizer.learning_rate)
            self.learning_rate = jax.jit(schedule())

        network = rig.network.clone(remat=config.learner.remat)
        policy = Policy(network, config.rollout.temperature)
        self.learner = self._learner(policy, objective, "optimizer")
        self._values, self.critic = ValueNetwork(network), None
        if "value" in self.reads:
            loss = pieces.Bound(value_objective, loss=self._piece("critic.loss"))
            self.critic = self._learner(self._values, loss, "critic.optimizer")
        self._begin = jax.jit(self._fresh, static_argnums=1)
        shapes = self.shapes()
        self._dry_run(shapes)
        self.resident = meshes.device_bytes(shapes)
        # The gradient is summed in one more copy of the weights. The rest allows for fragments.
        room = int(0.95 * rig.memory) - self.resident - meshes.device_bytes(shapes.params)
        limits = dataclasses.replace(self.learner.limits, room=room)
        self.learner = dataclasses.replace(self.learner, limits=limits)
        self.critic = self.critic and dataclasses.replace(self.critic, limits=limits)

    @property
    def fixed_length(self) -> bool:
        """Whether some piece paces itself by `steps`."""
        return any(
            "steps" in piece.keywords and "steps" not in self.config[key]
            for key, piece in self.built.items()
        )

    def narrowed(self, kept: list[int] | None) -> "Stage":
        """This stage on only some of its problems, which are all that its pieces then see."""
        if kept is None:
            return self
        stage = copy.copy(self)
        stage.prompts = [dataclasses.replace(self.prompts[k], index=n) for n, k in enumerate(kept)]
        stage.kept, stage.built = kept, dict(self.built)
        stage.assessor = stage._assessor()
        return stage

    def under(self, curriculum: Curriculum) -> "Stage":
        stage = copy.copy(self)
        stage.built = dict(self.built)
        stage.assessor = stage._assessor(curriculum)
        return stage

    def limits(self, done: int, turns: int) -> tuple[int, int]:
        """The most new tokens, and the most of `turns` tool replies, after `done` steps."""
        tokens, replies = (min(float(schedule(done)), 1.0) + 1e-9 for schedule in self._limits)
        if not (tokens > 1e-9 and replies > 0):
            raise JaxrlError(
                "The share that rollout.length_schedule gives must be above 0, and that of "
                "rollout.turn_schedule 0 or more."
            )
        return max(int(tokens * self.decoding.max_new_tokens), 1), int(replies * turns)

    def begin(self, params: Params, frozen: Params, origin: Params | None = None) -> TrainState:
        """The state at the start of the stage. Only weights carry over from the one before."""
        state = self.restarted(self._begin(params, origin is None))
        return state._replace(params=params, frozen=frozen, origin=origin or state.origin)

    def restarted(self, state: TrainState) -> TrainState:
        """With what the curriculum and the other pieces remember made new."""
        curriculum, memory = self.assessor.init()
        refill = {"selection.refill": self._refill_state()}
        return state._replace(curriculum=curriculum, memory=memory | refill)

    def shapes(self) -> TrainState:
        return meshes.abstract(
            self._mesh, jax.eval_shape(self.begin, *self._network.split_shapes())
        )

    def flops(self, batch: Batch, rows: np.ndarray) -> float:
        return cost.batch_flops(self._network.architecture, batch, rows)

    def _refill_state(self) -> Any:
        return _settled(self._mesh, self.refill.init())

    def _fresh(self, params: Params, first: bool) -> TrainState:
        with blaming("optimizer or clip"):
            optimizer = self.learner.optimizer(self.config.optimizer.learning_rate).init(params)
        critic = None
        if self.critic:
            values = self._values.start_from(params)
            with blaming("critic.optimizer"):
                rate = self.config.critic.optimizer.learning_rate
                critic = Trained(values, self.critic.optimizer(rate).init(values))
        # Copies, because each update gives the policy's own buffers away.
        reference = jax.tree.map(jnp.copy, params) if "ref_logp" in self.reads else None
        origin = jax.tree.map(jnp.copy, params) if first and self._keeps_origin else None
        state = TrainState({}, {}, reference, origin, optimizer, critic, None, {}, jnp.int32(0))
        return settled(self._mesh, state)

    def _piece(self, key: str, **offered: Any) -> pieces.Bound:
        return self._built(key, PIECES[key], offered)

    def _pieces(self, key: str, **offered: Any) -> dict[str, pieces.Bound]:
        keys = (f"{key}.{name}" for name in self.config[key])
        return {name: self._built(name, PIECE_SETS[key], offered) for name in keys}

    def _built(self, key: str, library: pieces.Library, offered: dict[str, Any]) -> pieces.Bound:
        offered |= dict(steps=self.config.steps, kernels=self._network.kernels.scan)
        self.built[key] = pieces.build(plain(self.config[key]), library, **offered)
        return self.built[key]

    def _assessor(self, curriculum: Curriculum | None = None) -> Assessor:
        pool = Pool.of_prompts(self.prompts)
        with blaming("curriculum"):
            factory = self._piece("curriculum", prompts=self.config.rollout.prompts)
            curriculum = curriculum or factory(pool)
        return Assessor(
            *(self._mesh, pool, curriculum),
            shaping=self._pieces("shaping", pool=pool),
            gates=self._pieces("selection.gates", pool=pool),
            advantage=self._piece("advantage"),
            adjustments=self._pieces("adjustments"),
            offline=self.offline,
        )

    def _learner(self, network: Any, objective: Any, optimizer_key: str) -> Learner:
        clip, rule = self._piece("clip"), self._piece(optimizer_key)
        # The rate is an argument of the update, so that another one compiles nothing new.
        rule.keywords.pop("learning_rate")
        rollout, passes = self.config.rollout, self.config.learner
        prompts, shards = -(-rollout.prompts // passes.minibatches), meshes.row_shards(self._mesh)
        return Learner(
            network,
            self._mesh,
            objective,
            self._piece("normalizer"),
            pieces.Bound(optimizers.clipped, clip=clip, rule=rule),
            Limits(
                passes.micro_tokens, prompts, rollout.group, shards, meshes.platform(self._mesh)
            ),
        )

    def lower_assess(self, state: TrainState, prompt: int) -> Any:
        batch = self._blank_batch(prompt, self.decoding.max_new_tokens)
        inputs = meshes.abstract_rows(self._mesh, batch), state.curriculum, state.memory, 0
        return self.assessor.traced.lower(*inputs)

    def _blank_batch(self, prompt: int, tokens: int) -> Batch:
        asked = dataclasses.replace(self.prompts[0], ids=[0] * prompt)
        one = collate([Episode(asked, 0, [Span(Source.POLICY, [0] * tokens)], "")], tokens)
        one = one.updated(columns=dict.fromkeys(self.reads, one.behavior_logp))
        rows = self.config.rollout.prompts * self.config.rollout.group
        return jax.tree.map(lambda x: np.broadcast_to(x, (rows, *x.shape[1:])), one)

    def _dry_run(self, state: TrainState) -> None:
        """Traces every piece on shapes alone, so that a faulty one fails before weights load."""
        batch, assessor, rollout = self._blank_batch(1, 1), self.assessor, self.config.rollout
        column = batch.behavior_logp
        with blaming("curriculum"):
            sizes = rollout.prompts, rollout.group
            jax.eval_shape(
                lambda s: assessor.choose(s, jax.random.key(0), *sizes), state.curriculum
            )
        with blaming("rollout.length_schedule or rollout.turn_schedule"):
            self.limits(0, 1)
        fields, _, _ = jax.eval_shape(assessor.traced, batch, state.curriculum, state.memory, 0)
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


_settled = jax.jit(settled, static_argnums=0)
