"""A stage's pieces, built from its config, checked against each other and jitted."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.batch import Batch, collate
from jaxrl.curricula import Feedback, Pool
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models.transformer import Params, Transformer
from jaxrl.problem import Problem
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.decode import Decoding
from jaxrl.training.learner import Learner, placed
from jaxrl.training.micro_batches import Limits
from jaxrl.training.objective import Objective
from jaxrl.training.optimizers import schedule_inputs
from jaxrl.training.schema import PIECE_SETS, PIECES
from jaxrl.training.state import TrainState

_COLUMNS = ("old_logp", "ref_logp", "advantage")


def decoding_of(rollout: ConfigDict, stop_ids: tuple[int, ...]) -> Decoding:
    settings = {field.name: rollout[field.name] for field in dataclasses.fields(Decoding)}
    settings |= dict(stop_ids=(*stop_ids, *rollout.stop_ids), stop_strings=(*rollout.stop_strings,))
    return Decoding(**settings)


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(
            f"The piece in {key} failed a dry run with {type(error).__name__}: {error}. "
            "Check its settings and its signature."
        ) from error


class Stage:
    """Some steps of the loop under one set of pieces.

    Attributes:
        offline: Whether its episodes are read from data, with no sampling and no reward.
        reads: The batch columns that some piece needs.
    """

    def __init__(
        self,
        config: ConfigDict,
        network: Transformer,
        stop_ids: tuple[int, ...],
        pool: Pool,
        mesh: Mesh,
        kernels: str,
    ):
        self.config, self.name, self._pool, self._mesh = config, config.name, pool, mesh
        self.decoding = decoding_of(config.rollout, stop_ids)
        self.rollout, self._advantage = self._piece("rollout.method"), self._piece("advantage")
        self.offline = pieces.traits(self.rollout).offline
        self._gates, shaping = self._pieces("selection.gates"), self._pieces("shaping")
        objective = Objective.build(config.loss)
        terms = {f"loss.{name}": term for name, (_, term) in objective.terms.items()}
        self.reads = self._check({"advantage": self._advantage, **self._gates, **shaping, **terms})
        with _blaming("shaping"):
            self._shaping = {key: pieces.stateful(piece) for key, piece in shaping.items()}
        with _blaming("curriculum"):
            self._curriculum = self._piece("curriculum")(pool)
        with _blaming("schedule"):
            schedule = self._piece("schedule")
            offered = {"learning_rate": config.optimizer.learning_rate, "steps": config.steps}
            self.fixed_length = "steps" in schedule_inputs(schedule)
            self.learning_rate = jax.jit(
                schedule(**{k: offered[k] for k in schedule_inputs(schedule)})
            )
        clip, optimizer = self._piece("clip"), self._piece("optimizer")
        self.learner = Learner(
            network.clone(remat=config.learner.remat),
            mesh,
            objective,
            self._piece("normalizer"),
            lambda rate: optax.named_chain(
                ("clip", clip()), ("rule", optimizer(learning_rate=rate))
            ),
            Limits(
                config.learner.micro_tokens,
                -(-config.rollout.prompts // config.learner.minibatches),
                config.rollout.group,
                meshes.row_shards(mesh),
            ),
            config.rollout.temperature,
            kernels,
        )
        self._dry_run(network.shapes())

    def begin(self, params: Params) -> TrainState:
        """The state at the start of the stage. Only the weights carry over from the one before."""
        return self._begin(params)._replace(params=params)

    def shapes(self, params: Params) -> TrainState:
        return meshes.abstract(self._mesh, jax.eval_shape(self.begin, params))

    @functools.partial(jax.jit, static_argnums=0)
    def choose(self, curriculum: Any, key: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
        """The next problems, each source's probability, and the curriculum's new state."""
        problems, state = self._curriculum.sample(curriculum, key, self.config.rollout.prompts)
        chex.assert_shape(problems, (self.config.rollout.prompts,))
        return problems, self._curriculum.probabilities(curriculum), self._settled(state)

    def assess(self, batch: Batch, curriculum: Any, shaping: Any) -> tuple[Batch, Any, Any]:
        """Shapes rewards, zeroes the weights of rejected rows, adds advantages and feeds back."""
        fields, *states = self._assess(meshes.shard_rows(self._mesh, batch), curriculum, shaping)
        return batch.updated(**jax.device_get(fields)), states[0], states[1]

    @functools.partial(jax.jit, static_argnums=0)
    def _assess(self, batch: Batch, curriculum: Any, shaping: Any) -> tuple[Any, Any, Any]:
        shaping = dict(shaping)
        for key, shaper in self._shaping.items():
            with _blaming(key):
                reward, shaping[key] = shaper.update(shaping[key], batch)
                batch = batch.updated(rewards={key: reward})
        admitted = batch.scored | self.offline
        for key, gate in self._gates.items():
            with _blaming(key):
                admitted &= gate(batch)
        weights = {name: stream * admitted[:, None] for name, stream in batch.weights.items()}
        with _blaming("advantage"):
            advantage = self._advantage(batch.updated(weights=weights))
            chex.assert_shape(advantage, batch.tokens.shape[: advantage.ndim])
            advantage = jnp.where(batch.actions, advantage.reshape(len(admitted), -1), 0.0)
        with _blaming("curriculum"):
            feedback = Feedback.of(batch.updated(columns={"advantage": advantage}), self._pool)
            curriculum = self._curriculum.update(curriculum, feedback)
        fields = dict(rewards=batch.rewards, weights=weights, columns={"advantage": advantage})
        return fields, self._settled(curriculum), self._settled(shaping)

    @functools.partial(jax.jit, static_argnums=0)
    def _begin(self, params: Params) -> TrainState:
        with _blaming("curriculum"):
            curriculum = self._curriculum.init()
        with _blaming("optimizer or clip"):
            optimizer = self.learner.optimizer(self.config.optimizer.learning_rate).init(params)
        state = TrainState(
            params={},
            # A copy, because each update gives the policy's own buffers away.
            reference=jax.tree.map(jnp.copy, params) if "ref_logp" in self.reads else None,
            optimizer=optimizer,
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
        return pieces.build(self.config[key], PIECES[key])

    def _pieces(self, key: str) -> dict[str, functools.partial[Any]]:
        specs = self.config[key].items()
        return {f"{key}.{name}": pieces.build(spec, PIECE_SETS[key]) for name, spec in specs}

    def _check(self, used: dict[str, Any]) -> set[str]:
        """Refuses pieces whose needs are not met, and returns the columns to compute."""
        rollout, learner = self.config.rollout, self.config.learner
        if learner.minibatches > rollout.prompts:
            raise JaxrlError("learner.minibatches cannot be more than rollout.prompts.")
        if not any(key.startswith("loss.") for key in used):
            raise JaxrlError("Every term of the loss has weight 0. Give one of them a weight.")
        reads = (
            {"old_logp"} if learner.epochs * learner.minibatches > 1 and not self.offline else set()
        )
        for key, piece in used.items():
            needs = pieces.traits(piece)
            if rollout.group < needs.min_group:
                raise JaxrlError(
                    f"The piece in {key} compares completions of one prompt, so rollout.group must "
                    f"be at least {needs.min_group}, not {rollout.group}."
                )
            for column in set(needs.reads) - set(_COLUMNS):
                raise JaxrlError(f"The piece in {key} reads '{column}', which nothing computes.")
            reads.update(needs.reads)
        return reads

    def _dry_run(self, params: Params) -> None:
        """Traces every piece on shapes alone, so that a faulty one fails before weights load."""
        prompt = Prompt(Problem(""), [0], 0)
        rows = range(self.config.rollout.prompts * self.config.rollout.group)
        batch = collate([Episode(prompt, 0, [Span(Source.POLICY, [0])], "") for _ in rows], 1)
        column = np.zeros(batch.tokens.shape, np.float32)
        batch = batch.updated(columns=dict.fromkeys(self.reads, column))
        state = jax.eval_shape(self.begin, params)
        with _blaming("curriculum"):
            jax.eval_shape(self.choose, state.curriculum, jax.random.key(0))
        jax.eval_shape(self._assess, batch, state.curriculum, state.shaping)
        with _blaming("normalizer"):
            jax.eval_shape(self.learner.normalizer, column, batch.budget)
        with _blaming("loss"):
            columns = batch.columns | {"advantage": column}
            jax.eval_shape(
                lambda *x: self.learner.objective(*x), column, column, batch.weights, columns
            )
        with _blaming("optimizer or clip"):

            def update(rate: jax.Array, params: Params, state: Any) -> Any:
                return self.learner.optimizer(rate).update(params, state, params)

            jax.eval_shape(update, 0.0, params, state.optimizer)
