"""Scoring a batch, and turning it into a gradient and an update."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.errors import JaxrlError
from jaxrl.kernels.products import COMPILER_OPTIONS
from jaxrl.models.scoring import Block
from jaxrl.models.transformer import Params
from jaxrl.runtime import mesh as meshes
from jaxrl.training.micro_batches import Limits, cut
from jaxrl.training.state import Trained


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Trains one network: the policy or the critic.

    Attributes:
        network: From weights and a block to per-token outputs.
        objective: From those outputs, the tokens' shares and the columns to a loss and metrics.
        optimizer: Makes the optimizer, clipping included, for a learning rate.
    """

    network: Callable[[Params, Block], tuple[jax.Array, ...]]
    mesh: Mesh
    objective: Callable[..., Any]
    normalizer: Callable[..., jax.Array]
    optimizer: Callable[[Any], optax.GradientTransformation]
    limits: Limits

    def score(self, params: Params, batch: Batch) -> np.ndarray:
        """f32[N, T]: the network's first output for each token after a prompt."""
        column = np.zeros(batch.tokens.shape, np.float32)
        for micro in cut(batch, np.flatnonzero(batch.group >= 0), self.limits):
            block = meshes.shard_rows(self.mesh, micro.block)
            micro.put(column, np.asarray(_score(self.network, params, block)))
        return column

    def gradient(self, params: Params, batch: Batch) -> tuple[Params, dict[str, float]]:
        """The gradient of the loss over the rows that have weight, and the loss's metrics."""
        shares = jax.device_get(_shares(self, batch.weights, batch.budget))
        chosen = np.flatnonzero(np.any([share.any(-1) for share in shares.values()], axis=0))
        columns = dict(batch.columns)
        if (batch.source == Source.POLICY).any():
            columns["behavior_logp"] = batch.behavior_logp
        total, parts = _zeros(self.mesh, params), []
        for micro in cut(batch, chosen, self.limits):
            inputs = micro.block, *jax.tree.map(micro.take, (shares, columns))
            total, part = _accumulate(self, total, params, *meshes.shard_rows(self.mesh, inputs))
            parts.append(part)
        norm = float(_norm(total))
        if not parts:
            return total, {"loss": 0.0, "gradient_norm": norm}
        loss, sums = jax.tree.map(lambda *values: sum(map(float, values)), *jax.device_get(parts))
        means = {name: value / max(count, 1) for name, (value, count) in sums.items()}
        return total, {"loss": loss, "gradient_norm": norm, **means}

    def update(
        self, trained: Trained, batch: Batch, learning_rate: float
    ) -> tuple[Trained, dict[str, float], bool]:
        """One update in place of `trained`, and whether it was made: a NaN loss makes none."""
        gradient, line = self.gradient(trained.params, batch)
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


def placed(mesh: Mesh, tree: Any) -> Any:
    """Under jit, gives a tree its usual shardings, so that no step sees new ones and recompiles."""
    return jax.lax.with_sharding_constraint(tree, meshes.shardings(mesh, tree))


@functools.partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def _score(network: Any, params: Params, block: Block) -> jax.Array:
    return network(params, block)[0]


@functools.partial(jax.jit, static_argnums=0)
def _shares(learner: Learner, weights: dict[str, jax.Array], budget: jax.Array) -> Any:
    return {name: learner.normalizer(stream, budget) for name, stream in weights.items()}


@functools.partial(jax.jit, static_argnums=0)
def _zeros(mesh: Mesh, params: Params) -> Params:
    return placed(mesh, jax.tree.map(jnp.zeros_like, params))


_norm = jax.jit(optax.tree.norm)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1, compiler_options=COMPILER_OPTIONS)
def _accumulate(
    learner: Learner, total: Params, params: Params, block: Block, shares: Any, columns: Any
) -> tuple[Params, Any]:
    def loss(params: Params) -> Any:
        scored = learner.network(params, block)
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
