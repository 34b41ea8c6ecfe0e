"""Log-probabilities of given tokens, with each prefix computed once."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp

from jaxrl.batch import Array
from jaxrl.kernels.logprob import token_logprobs
from jaxrl.models.attention import Branches, Prefill
from jaxrl.models.transformer import Params, Transformer, output_matrix, run


@flax.struct.dataclass
class Block:
    """P prefixes with R continuations each, all right-padded.

    Attributes:
        prefix: i32[P, L], each prompt without its last token.
        prefix_length: i32[P].
        tokens: i32[P, R, 1 + T], the prompt's last token and then the tokens to score.
    """

    prefix: Array
    prefix_length: Array
    tokens: Array


def hidden_states(network: Transformer, params: Params, block: Block) -> jax.Array:
    """f32[P, R, T, width]: for each token to score, the state of the context before it."""
    # Here and in `Policy` is the only shift by one between inputs and targets.
    inputs = block.tokens[..., :-1]
    prefixes, rows, width = inputs.shape
    layout = Branches(Prefill(block.prefix_length, block.prefix.shape[1]), rows, width)
    tokens = jnp.concatenate([block.prefix, inputs.reshape(prefixes, -1)], axis=1)
    hidden, _ = run(network, params, tokens, layout)
    return hidden[:, layout.prefix.width :].reshape(*inputs.shape, -1)


@dataclasses.dataclass(frozen=True)
class Policy:
    """Scores tokens at the sampler's temperature. The reference is this with other weights."""

    network: Transformer
    temperature: float = 1.0
    kernels: str = "xla"

    def __call__(self, params: Params, block: Block) -> tuple[jax.Array, jax.Array]:
        """f32[P, R, T] twice: each token's log-probability, and the entropy at its position."""
        hidden, targets = hidden_states(self.network, params, block), block.tokens[..., 1:]
        head = self.network.head(self.temperature)
        return token_logprobs(hidden, output_matrix(params), targets, head, self.kernels)
