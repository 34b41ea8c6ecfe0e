"""The loss of one micro-batch: a weighted sum of terms."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxrl import pieces
from jaxrl.objectives import TERMS
from jaxrl.objectives.terms import Tokens


@dataclasses.dataclass(frozen=True)
class Objective:
    """Loss terms by name, each with its weight, and the correction of the one named "policy"."""

    terms: tuple[tuple[str, float, Callable[..., Any]], ...]
    correction: Callable[[Tokens], jax.Array] | None = None

    @classmethod
    def build(cls, specs: Mapping[str, Any], correction: Any = None) -> "Objective":
        """Leaves out terms of weight 0, and so never computes the columns that only they read."""
        settings = {name: dict(spec) for name, spec in specs.items() if spec["weight"]}
        terms = ((name, s.pop("weight"), pieces.build(s, TERMS)) for name, s in settings.items())
        return cls(tuple(terms), correction)

    def __call__(
        self,
        logp: jax.Array,
        entropy: jax.Array,
        shares: Mapping[str, jax.Array],
        columns: Mapping[str, jax.Array],
    ) -> tuple[jax.Array, dict[str, tuple[jax.Array, jax.Array]]]:
        """Returns this micro-batch's part of the loss, and a sum and a count for each metric.

        `shares` holds, for each stream of weights, every token's share of the whole update.
        """
        # On a single pass, the weights being trained are the ones that sampled.
        columns = {"old_logp": jax.lax.stop_gradient(logp), **columns}
        measured = {"entropy": (entropy, shares["default"] != 0)}
        if "behavior_logp" in columns:
            gap = abs(columns["old_logp"] - columns["behavior_logp"])
            measured["sampler_gap"] = gap, shares["default"] != 0
        loss = jnp.zeros(())
        for name, weight, term in self.terms:
            share = shares.get(name, shares["default"])
            result = term(tokens := Tokens(logp, entropy, share != 0, columns))
            losses, metrics = result if isinstance(result, tuple) else (result, {})
            chex.assert_equal_shape([losses, share])
            if name == "policy" and self.correction and "behavior_logp" in columns:
                factor = jax.lax.stop_gradient(self.correction(tokens))
                losses, metrics = losses * factor, metrics | {"correction": factor}
            loss += weight * jnp.where(share != 0, losses * share, 0.0).sum()
            measured |= {key: (values, share != 0) for key, values in metrics.items()}
        return loss, {
            key: (jnp.where(mask, values, 0.0).sum(), mask.sum())
            for key, (values, mask) in measured.items()
        }


def value_objective(
    values: jax.Array,
    shares: Mapping[str, jax.Array],
    columns: Mapping[str, jax.Array],
    loss: Callable[..., jax.Array],
) -> tuple[jax.Array, dict[str, Any]]:
    """The critic's counterpart of an `Objective`."""
    share = shares["default"]
    return jnp.where(share != 0, loss(values, columns) * share, 0.0).sum(), {}
