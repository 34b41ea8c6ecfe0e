"""The jitted middle of a step: which problems to ask, and what their episodes are worth."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl import pieces
from jaxrl.batch import Batch
from jaxrl.curricula import Curriculum, Feedback, Pool
from jaxrl.runtime import mesh as meshes
from jaxrl.training.checks import blaming
from jaxrl.training.learner import placed

Pieces = Mapping[str, Callable[..., Any]]


class Choice(NamedTuple):
    """The problems to ask, how many completions each gets, and each source's probability."""

    problems: Any
    copies: Any
    chances: Any


def settled(mesh: Mesh, state: Any) -> Any:
    """Gives a state the types and shardings that it has when read from a checkpoint."""
    return placed(mesh, jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state))


class Assessor:
    """A stage's curriculum, shaping rewards, gates, advantage and adjustments, over one pool."""

    def __init__(
        self,
        mesh: Mesh,
        pool: Pool,
        curriculum: Curriculum,
        *,
        shaping: Pieces,
        gates: Pieces,
        advantage: Callable[..., Any],
        adjustments: Pieces,
        offline: bool,
    ):
        self.pool, self.probe = pool, curriculum.probe
        self._mesh, self._curriculum, self._offline = mesh, curriculum, offline
        self._advantage, self._adjustments = advantage, adjustments
        self._shaping, self._gates = _stateful(shaping), _stateful(gates)
        # Jitted for each instance, so that a process that trains many runs frees their programs.
        self.init, self.wanted = jax.jit(self._init), jax.jit(self._wanted)
        self.hear = jax.jit(self._hear)
        self.choose, self.traced = (
            jax.jit(self._choose, static_argnums=(2, 3)),
            jax.jit(self._traced),
        )

    def _init(self) -> tuple[Any, dict[str, Any]]:
        """The curriculum's state, and that of the other pieces."""
        with blaming("curriculum"):
            curriculum = self._curriculum.init()
        memory = {key: piece.init() for key, piece in (self._shaping | self._gates).items()}
        return settled(self._mesh, (curriculum, memory))

    def _wanted(self, curriculum: Any) -> jax.Array:
        """The problems that the curriculum's probe asks to have measured."""
        assert self.probe
        return meshes.whole(self.probe.wanted(curriculum))

    def _hear(self, curriculum: Any, problems: jax.Array, values: jax.Array) -> Any:
        assert self.probe
        return settled(self._mesh, self.probe.hear(curriculum, problems, values))

    def _choose(self, state: Any, key: jax.Array, count: int, group: int) -> tuple[Choice, Any]:
        curriculum = self._curriculum
        problems, after = curriculum.sample(state, key, count)
        chex.assert_shape(problems, (count,))
        chex.assert_type(problems, int)
        if curriculum.probabilities:
            chances = curriculum.probabilities(state)
        else:
            chances = self.pool.by_source(jnp.ones(count), problems)
        copies = curriculum.allot(after, problems, count * group) if curriculum.allot else None
        return meshes.whole(Choice(problems, copies, chances)), settled(self._mesh, after)

    def assess(self, batch: Batch, curriculum: Any, memory: Any, done: int) -> tuple[Any, ...]:
        """Shapes rewards, zeroes the weights of rejected rows, adds advantages and feeds back."""
        fields, *states = self.traced(
            meshes.shard_rows(self._mesh, batch), curriculum, memory, done
        )
        return batch.updated(**jax.device_get(fields)), *states

    def _traced(self, batch: Batch, curriculum: Any, memory: Any, done: Any) -> tuple[Any, ...]:
        memory = dict(memory)
        for key, shaper in self._shaping.items():
            with blaming(key):
                reward, memory[key] = shaper.update(memory[key], batch)
                batch = batch.updated(rewards={key: reward})
        admitted = batch.scored | self._offline
        for key, gate in self._gates.items():
            with blaming(key):
                passed, memory[key] = gate.update(memory[key], batch)
                admitted &= passed
        weights = {name: stream * admitted[:, None] for name, stream in batch.weights.items()}
        with blaming("advantage"):
            found = self._advantage(batch.updated(weights=weights))
            columns = dict(found) if isinstance(found, dict) else {"advantage": found}
            for name, column in columns.items():
                chex.assert_shape(column, batch.tokens.shape[: column.ndim])
                columns[name] = jnp.where(batch.actions, column.reshape(len(admitted), -1), 0.0)
        with blaming("curriculum"):
            feedback = Feedback.of(batch.updated(columns=columns), self.pool, done)
            curriculum = self._curriculum.update(curriculum, feedback)
        for key, adjust in self._adjustments.items():
            with blaming(key):
                adjusted = adjust(batch.updated(weights=weights, columns=columns))
                chex.assert_equal_shape([adjusted, batch.tokens])
                columns["advantage"] = jnp.where(batch.actions, adjusted, 0.0)
        fields = meshes.whole(dict(rewards=batch.rewards, weights=weights, columns=columns))
        return fields, *settled(self._mesh, (curriculum, memory))


def _stateful(named: Pieces) -> dict[str, pieces.Stateful]:
    built = {}
    for key, piece in named.items():
        with blaming(key):
            built[key] = pieces.stateful(piece)
    return built
