"""Optimizers, clipping and learning-rate schedules: any of optax's by name, and three more."""

import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax


def constant(learning_rate: float, *, warmup: int = 0) -> optax.Schedule:
    """`optimizer.learning_rate`, reached over `warmup` steps."""
    return lambda step: learning_rate * jnp.minimum((step + 1) / max(warmup, 1), 1)


def cosine(
    learning_rate: float, steps: int, *, warmup: int = 0, final: float = 0.0
) -> optax.Schedule:
    """Falls along a cosine over the stage, towards the share `final` of the learning rate."""
    decay = optax.cosine_decay_schedule(1.0, max(steps - warmup, 1), final)
    return _after_warmup(learning_rate, warmup, decay)


def linear(
    learning_rate: float, steps: int, *, warmup: int = 0, final: float = 0.0
) -> optax.Schedule:
    """Falls along a line over the stage, towards the share `final` of the learning rate."""
    decay = optax.linear_schedule(1.0, final, max(steps - warmup, 1))
    return _after_warmup(learning_rate, warmup, decay)


def _after_warmup(learning_rate: float, warmup: int, decay: optax.Schedule) -> optax.Schedule:
    rising = constant(learning_rate, warmup=warmup)
    return lambda step: rising(step) * decay(jnp.maximum(step - warmup, 0))


def clipped(rate: Any, clip: Callable[..., Any], rule: Callable[..., Any]) -> Any:
    return optax.named_chain(("clip", clip()), ("rule", rule(learning_rate=rate)))


def _functions(module: Any) -> dict[str, Callable[..., Any]]:
    return {name: item for name, item in vars(module).items() if inspect.isfunction(item)}


OPTIMIZERS = {
    name: function
    for name, function in (_functions(optax.contrib) | _functions(optax)).items()
    if "learning_rate" in inspect.signature(function).parameters and not name.startswith("scale")
}
CLIPS = {"none": optax.identity} | {n: f for n, f in _functions(optax).items() if "clip" in n}
SCHEDULES = {"constant": constant, "cosine": cosine, "linear": linear} | {
    name: function for name, function in _functions(optax.schedules).items() if "inject" not in name
}
