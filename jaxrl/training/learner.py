"""Scoring a batch, and turning it into a gradient and an update."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.errors import JaxrlError
from jaxrl.kernels.products import compiled
from jaxrl.models.packing import Shape
from jaxrl.models.scoring import Block
from jaxrl.models.transformer import Params
from jaxrl.runtime import mesh as meshes
from jaxrl.training.fitting import Fit, fit
from jaxrl.training.micro_batches import Limits, cut, longest
from jaxrl.training.state import Trained


@dataclasses.dataclass(frozen=True)
class Learner:
    """Trains one network: the policy or the critic. Equal learners share their programs.

    Attributes:
        network: From trained weights, frozen weights and a block to per-token outputs.
        objective: From those outputs, the tokens' shares and the columns to a loss and metrics.
        optimizer: Makes the optimizer, clipping included, for a learning rate.
    """

    network: Any
    mesh: Mesh
    objective: Callable[..., Any]
    normalizer: Callable[..., jax.Array]
    optimizer: Callable[[Any], optax.GradientTransformation]
    limits: Limits = dataclasses.field(compare=False)
    _fits: dict[Any, Fit] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def score(
        self, params: Params, frozen: Params, batch: Batch, rows: np.ndarray, output: int = 0
    ) -> np.ndarray:
        """f32[N, T]: one of the network's outputs after the prompt, in the bool[N] `rows`."""
        column, chosen = np.zeros(batch.tokens.shape, np.float32), np.flatnonzero(rows)
        if not len(chosen):
            return column
        lower = functools.partial(self.lower_score, output, params, frozen)
        network, limits, _ = self.fitted("score", lower, *longest(batch, chosen))
        score = functools.partial(_score, network, output, params, frozen)
        pending = [
            (micro, score(meshes.shard_rows(self.mesh, micro.block)))
            for micro in cut(batch, chosen, limits)
        ]
        for micro, values in pending:
            micro.put(column, np.asarray(values))
        return column

    def gradient(
        self, params: Params, frozen: Params, batch: Batch
    ) -> tuple[Params, dict[str, float]]:
        """The gradient of the loss over the rows that have weight, and the loss's metrics."""
        shares = jax.device_get(_shares(self, batch.weights, batch.budget))
        chosen = np.flatnonzero(np.any([share.any(-1) for share in shares.values()], axis=0))
        total, parts = _zeros(self.mesh, params), []
        if not len(chosen):
            return total, {"loss": 0.0, "gradient_norm": 0.0}
        columns = dict(batch.columns)
        if (batch.source == Source.POLICY).any():
            columns["behavior_logp"] = batch.behavior_logp
        lower = functools.partial(self.lower_gradient, params, frozen, shares, columns)
        network, limits, _ = self.fitted("gradient", lower, *longest(batch, chosen))
        for micro in cut(batch, chosen, limits):
            inputs = micro.block, *jax.tree.map(micro.take, (shares, columns))
            inputs = meshes.shard_rows(self.mesh, inputs)
            total, part = _accumulate(self, network, total, params, frozen, *inputs)
            parts.append(part)
        norm = float(_norm(total))
        loss, sums = jax.tree.map(lambda *values: sum(map(float, values)), *jax.device_get(parts))
        means = {name: value / max(count, 1) for name, (value, count) in sums.items()}
        return total, {"loss": loss, "gradient_norm": norm, **means}

    def update(
        self, trained: Trained, frozen: Params, batch: Batch, learning_rate: float
    ) -> tuple[Trained, dict[str, float], bool]:
        """One update in place of `trained`, and whether it was made: a NaN loss makes none."""
        gradient, line = self.gradient(trained.params, frozen, batch)
        if not (math.isfinite(line["loss"]) and math.isfinite(line["gradient_norm"])):
            return trained, line, False
        return self.apply(trained, gradient, learning_rate), line, True

    def apply(self, trained: Trained, gradient: Params, learning_rate: float) -> Trained:
        params, optimizer, finite = _apply(self, *trained, gradient, learning_rate)
        if not finite:
            raise JaxrlError(
                "Training diverged: an update made weights that are not finite, and no checkpoint "
                "holds them. Lower the learning rate."
            )
        return Trained(params, optimizer)

    def fitted(self, program: str, lower: Callable[..., Any], prefix: int, row: int) -> Fit:
        """How to run a program on prefixes and rows up to these lengths."""
        if (key := (program, prefix, row)) not in self._fits:
            self._fits[key] = fit(lower, self.network, self.limits, prefix, row, program != "score")
        return self._fits[key]

    def lower_score(
        self, output: int, params: Params, frozen: Params, network: Any, shape: Shape
    ) -> Any:
        block = Block.blank(shape, self.limits.shards)
        return _score.lower(network, output, params, frozen, meshes.abstract_rows(self.mesh, block))

    def lower_gradient(
        self,
        params: Params,
        frozen: Params,
        streams: Iterable[str],
        columns: Iterable[str],
        network: Any,
        shape: Shape,
    ) -> Any:
        column = np.zeros((self.limits.shards, shape.rows, shape.longest_row), np.float32)
        named = dict.fromkeys(streams, column), dict.fromkeys(columns, column)
        inputs = meshes.abstract_rows(self.mesh, (Block.blank(shape, self.limits.shards), *named))
        return _accumulate.lower(self, network, params, params, frozen, *inputs)

    def lower_apply(self, trained: Trained) -> Any:
        return _apply.lower(self, *trained, trained.params, 0.0)


def placed(mesh: Mesh, tree: Any) -> Any:
    """Under jit, gives a tree its usual shardings, so that no step sees new ones and recompiles."""
    return jax.lax.with_sharding_constraint(tree, meshes.shardings(mesh, tree))


@functools.partial(compiled, static_argnums=(0, 1))
def _score(network: Any, output: int, params: Params, frozen: Params, block: Block) -> jax.Array:
    return meshes.whole(network(params, frozen, block)[output])


@functools.partial(jax.jit, static_argnums=0)
def _shares(learner: Learner, weights: dict[str, jax.Array], budget: jax.Array) -> Any:
    return meshes.whole({name: learner.normalizer(w, budget) for name, w in weights.items()})


@functools.partial(jax.jit, static_argnums=0)
def _zeros(mesh: Mesh, params: Params) -> Params:
    return placed(mesh, jax.tree.map(jnp.zeros_like, params))


_norm = jax.jit(optax.tree.norm)


@functools.partial(compiled, static_argnums=(0, 1), donate_argnums=2)
def _accumulate(
    learner: Learner,
    network: Any,
    total: Params,
    params: Params,
    frozen: Params,
    block: Block,
    shares: Any,
    columns: Any,
) -> tuple[Params, Any]:
    def loss(params: Params) -> Any:
        scored = network(params, frozen, block)
        rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (*scored, shares, columns))
        return learner.objective(*rows)

    measured, gradient = jax.value_and_grad(loss, has_aux=True)(params)
    return placed(learner.mesh, jax.tree.map(jnp.add, total, gradient)), measured


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _apply(
    learner: Learner, params: Params, state: Any, gradient: Params, learning_rate: jax.Array
) -> tuple[Params, Any, jax.Array]:
    updates, state = learner.optimizer(learning_rate).update(gradient, state, params)
    updated, state = placed(learner.mesh, (optax.apply_updates(params, updates), state))
    return updated, state, jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(updated)))
