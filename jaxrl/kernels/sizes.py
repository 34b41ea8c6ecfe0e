"""What decides whether a kernel applies, and the small problem on which it is checked."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Sizes:
    """A model as one device sees it.

    Attributes:
        group: Query heads for each key-value head.
        windows: The distinct attention windows of its layers, with 0 for none.
        dtype: Of the products.
        truncating: Whether sampling uses top-k or top-p.
    """

    width: int
    vocabulary: int
    kv_heads: int
    group: int
    head_dim: int
    dtype: Any = jnp.bfloat16
    windows: tuple[int, ...] = (0,)
    attention_softcap: float = 0.0
    logit_softcap: float = 0.0
    truncating: bool = False


class Probe(NamedTuple):
    """`function(implementation, *inputs)` gives float arrays that every implementation shares.

    They include the gradients, where the kernel has any.
    """

    function: Callable[..., Any]
    inputs: tuple[jax.Array, ...]
