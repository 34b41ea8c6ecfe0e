"""Hidden states to one sampled token for each row, with its log-probability."""

import chex
import jax

from jaxrl.kernels import sample_xla
from jaxrl.kernels.sample_blocks import Draw
from jaxrl.kernels.softmax_tiles import Head

__all__ = ["Draw", "sample_tokens"]


def sample_tokens(
    hidden: jax.Array,
    table: jax.Array,
    keys: jax.Array,
    early: jax.Array | None,
    head: Head,
    draw: Draw,
    implementation: str = "xla",
) -> tuple[jax.Array, jax.Array]:
    """Returns i32[N] tokens and their f32[N] log-probabilities.

    Those are taken at the temperature but before top-k, top-p and the ban on stopping early, as
    the learner takes them.

    Args:
        hidden: f32[N, D].
        table: [V, D], the output matrix, in `head.dtype`.
        keys: [N] typed keys. A row's token depends on no other row, and not on the mesh.
        early: bool[N], the rows that may not draw a stop id, or None.
        head: Temperature, soft cap and the dtype of the products.
        draw: How to choose.
        implementation: "xla", "tpu" or "gpu".
    """
    chex.assert_shape(hidden, (len(keys), table.shape[1]))
    return sample_xla.sample(hidden, table, keys, early, head, draw)


def unsupported(implementation: str, sizes: object) -> str:
    """Why the kernel cannot take this model, or "" if it can."""
    return "there is only the twin"
