"""Random hidden states and an output matrix, on which to check the kernels that multiply them."""

import numpy as np

from jaxrl.kernels.sizes import Sizes, normal
from jaxrl.kernels.softmax_tiles import Head

# Enough for blocks of 128 tokens in a draw, and no whole number of any tile.
_SMALL_VOCABULARY = 4200


def random_head(sizes: Sizes, rows: int, large: bool) -> tuple[np.ndarray, np.ndarray, Head]:
    """Returns f32[rows, D], f32[V, D] and a head, whose logits are a few units apart."""
    vocabulary = sizes.vocabulary if large else min(sizes.vocabulary, _SMALL_VOCABULARY)
    rng = np.random.default_rng(0)
    hidden, table = (normal(rng, (n, sizes.width), np.float32) for n in (rows, vocabulary))
    return hidden * (2 / sizes.width**0.5), table, Head(0.8, sizes.logit_softcap, sizes.dtype)
