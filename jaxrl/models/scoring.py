"""Log-probabilities of given tokens, with each prefix computed once."""

import dataclasses
from collections.abc import Mapping, Sequence

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.batch import Array
from jaxrl.kernels.logprob import token_logprobs
from jaxrl.kernels.packed import Segments
from jaxrl.models.attention import Packed
from jaxrl.models.packing import Pack, Shape, blank
from jaxrl.models.transformer import Params, Transformer, output_matrix, run


@flax.struct.dataclass
class Block:
    """A pack, ready to be scored. Results come as [Z, rows, longest row], right-padded.

    A prefix is a prompt without its last token. A row is that token, then all but the last of the
    tokens to score. That is the only shift by one between inputs and targets.

    Attributes:
        tokens: i32[Z, T].
        scored: i32[Z, S], where the rows' tokens are. The output head sees no others.
        targets: i32[Z, S], the token that follows each of them.
        row_starts: i32[Z, R], where each row begins in `scored`.
    """

    tokens: Array
    segments: Segments
    scored: Array
    targets: Array
    row_starts: Array

    @classmethod
    def of(cls, pack: Pack, targets: Mapping[int, Sequence[int]]) -> tuple["Block", np.ndarray]:
        """Also returns i32[Z, R]: the number of each row, or -1."""
        shards, shape = len(pack.tokens), pack.shape
        scored, following = np.zeros((2, shards, shape.row_tokens), np.int32)
        starts = np.zeros((shards, shape.rows), np.int32)
        numbers, ends, counts = starts - 1, [0] * shards, [0] * shards
        for shard, bundle, _, row_starts in pack.placed:
            for (number, row), start in zip(bundle.rows.items(), row_starts, strict=True):
                where = shard, slice(ends[shard], ends[shard] + len(row))
                scored[where], following[where] = start + np.arange(len(row)), targets[number]
                starts[shard, counts[shard]], numbers[shard, counts[shard]] = ends[shard], number
                ends[shard] += len(row)
                counts[shard] += 1
        return cls(pack.tokens, pack.segments, scored, following, starts), numbers

    @classmethod
    def blank(cls, shape: Shape, shards: int) -> "Block":
        return cls.of(blank(shape, shards), {})[0]

    def by_row(self, values: jax.Array) -> jax.Array:
        """From [Z, S]. What lies past the end of a row is finite, and means nothing."""
        places = self.row_starts[..., None] + jnp.arange(self.segments.longest_row)
        return jax.vmap(lambda x, at: x.at[at].get(mode="clip"))(values, places)


def hidden_states(network: Transformer, params: Params, block: Block) -> jax.Array:
    """f32[Z, S, width]: for each token to score, the state of the context before it."""
    hidden, _ = run(network, params, block.tokens, Packed(block.segments))
    return jax.vmap(lambda x, at: x[at])(hidden, block.scored)


@dataclasses.dataclass(frozen=True)
class Policy:
    """Scores tokens at the sampler's temperature. The reference is this with other weights."""

    network: Transformer
    temperature: float = 1.0

    def __call__(self, params: Params, frozen: Params, block: Block) -> tuple[jax.Array, ...]:
        """Each token's log-probability, and the entropy at its position."""
        weights, head = frozen | params, self.network.head(self.temperature)
        hidden, kernel = hidden_states(self.network, weights, block), self.network.kernels.logprob
        found = token_logprobs(hidden, output_matrix(weights), block.targets, head, kernel)
        return tuple(map(block.by_row, found))
