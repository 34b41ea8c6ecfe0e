"""Scoring a batch, and turning it into a gradient and an update."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from jaxrl.batch import Batch
from jaxrl.episode import Source
from jaxrl.kernels.products import COMPILER_OPTIONS
from jaxrl.models.scoring import Block, score
from jaxrl.models.transformer import Params, Transformer
from jaxrl.runtime import mesh as meshes
from jaxrl.training.micro_batches import Limits, cut
from jaxrl.training.objective import Objective


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Attributes:
    optimizer: Makes the optimizer, clipping included, for a learning rate.
    temperature: The sampler's, at which every log-probability is taken.
    """

    network: Transformer
    mesh: Mesh
    objective: Objective
    normalizer: Callable[..., jax.Array]
    optimizer: Callable[[Any], optax.GradientTransformation]
    limits: Limits
    temperature: float
    kernels: str

    def logprobs(self, params: Params, batch: Batch) -> np.ndarray:
        """f32[N, T]: the log-probability of each token after a prompt."""
        column = np.zeros(batch.tokens.shape, np.float32)
        for micro in cut(batch, np.flatnonzero(batch.group >= 0), self.limits):
            block = meshes.shard_rows(self.mesh, micro.block)
            logp = _score(self.network, params, block, self.temperature, self.kernels)
            micro.put(column, np.asarray(logp))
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

    def apply(
        self, params: Params, optimizer: Any, gradient: Params, learning_rate: float
    ) -> tuple[Params, Any, bool]:
        """Updates in place of `params` and `optimizer`. Also says whether all is still finite."""
        params, optimizer, finite = _apply(self, params, optimizer, gradient, learning_rate)
        return params, optimizer, bool(finite)


def placed(mesh: Mesh, tree: Any) -> Any:
    """Under jit, gives a tree its usual shardings, so that no step sees new ones and recompiles."""
    return jax.lax.with_sharding_constraint(tree, meshes.shardings(mesh, tree))


@functools.partial(jax.jit, static_argnums=(0, 3, 4), compiler_options=COMPILER_OPTIONS)
def _score(
    network: Transformer, params: Params, block: Block, temperature: float, kernels: str
) -> jax.Array:
    return score(network, params, block, temperature, kernels)[0]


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
        scored = score(learner.network, params, block, learner.temperature, learner.kernels)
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
