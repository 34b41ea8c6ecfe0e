"""TraPO: unlabelled problems are trained on once their pass rates move as labelled ones do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.advantages.groups import group_leads, pass_rates
from jaxrl.batch import Batch
from jaxrl.curricula import Pool
from jaxrl.pieces import Stateful, piece
from jaxrl.problem import is_labelled


class Trajectories(NamedTuple):
    """Each problem's latest pass rates, newest first, its visits, and whether it is a reference."""

    rates: jax.Array
    visits: jax.Array
    trusted: jax.Array


def mean_correlation(
    rates: jax.Array, references: jax.Array, counted: jax.Array, length: jax.Array
) -> jax.Array:
    """Each row's mean Pearson correlation with the `counted` references, over `length` entries."""

    def unit(x: jax.Array) -> jax.Array:
        used = jnp.arange(x.shape[-1]) < length
        centred = (x - (x * used).sum(-1, keepdims=True) / jnp.maximum(length, 1)) * used
        norm = jnp.linalg.norm(centred, axis=-1, keepdims=True)
        return jnp.where(norm > 1e-6, centred / norm, 0.0)

    return unit(rates) @ (counted @ unit(references)) / jnp.maximum(counted.sum(), 1)


@piece(min_group=2, needs=("labelled",))
def trajectory_match(
    *, pool: Pool, warmup: int = 8, epochs: int = 15, top: float = 0.1, threshold: float = 0.4
) -> Stateful:
    """Admits labelled problems and, after `warmup` visits, the unlabelled ones that match best."""
    labelled = np.array([is_labelled(row) for row in pool.rows])
    size = len(labelled)

    def init() -> Trajectories:
        return Trajectories(
            jnp.zeros((size, epochs)), jnp.zeros(size, jnp.int32), jnp.asarray(labelled)
        )

    def update(state: Trajectories, batch: Batch) -> tuple[jax.Array, Trajectories]:
        task, leads = batch.task, group_leads(batch.group, batch.scored)
        at, known = jnp.where(leads, task, size), jnp.asarray(labelled)[task]
        latest = jnp.column_stack([pass_rates(batch), state.rates[task, :-1]])
        rates = state.rates.at[at].set(latest, mode="drop")
        visits = state.visits.at[at].set(state.visits[task] + 1, mode="drop")
        eligible, references = ~known & (visits[task] > warmup), state.trusted & (visits >= warmup)
        length = jnp.minimum(
            visits.min(where=references, initial=epochs),
            visits[task].min(where=eligible, initial=epochs),
        )
        scores = mean_correlation(rates[task], rates, references * 1.0, length)
        rivals, earlier = leads & eligible, batch.group < batch.group[:, None]
        ahead = (scores > scores[:, None]) | ((scores == scores[:, None]) & earlier)
        best = (ahead & rivals).sum(-1) < jnp.maximum(jnp.floor(top * rivals.sum()), 1)
        chosen = eligible & (best | (scores >= threshold))
        trusted = state.trusted.at[at].set(known | chosen, mode="drop")
        return known | chosen, Trajectories(rates, visits, trusted)

    return Stateful(init, update)
