"""The host half of sampling: prompts go through the decoder in waves."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from jaxrl.batch import bucket
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.transformer import Params, Transformer, unroll
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.decode import Decoding, Rows, decode, prefill
from jaxrl.sampling.turns import Completion, Partner, Turns

# Stop strings span tokens, and replies come when they will. The host looks this often.
_STEPS_BETWEEN_LOOKS = 8


@functools.partial(jax.jit, static_argnames=("network", "mesh"))
def _decoding_copy(network: Transformer, mesh: Mesh, params: Params) -> Params:
    """Casts and gathers the weights once, where decoding would do so at every token."""
    cast = jax.tree.map(lambda x: x.astype(network.dtype) if x.ndim > 1 else x, unroll(params))
    return jax.lax.with_sharding_constraint(cast, meshes.shardings(mesh, cast, fsdp=False))


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Samples completions.

    Attributes:
        slots: How many rows decode at once, in whole groups. It bounds the cache's memory.
    """

    network: Transformer
    tokenizer: Tokenizer
    mesh: Mesh
    slots: int

    def generate(
        self,
        params: Params,
        prompts: Sequence[Sequence[int]],
        group: int,
        decoding: Decoding,
        key: jax.Array,
        partners: Sequence[Partner] | None = None,
    ) -> list[Completion]:
        """Returns `group` completions of the first prompt, then of the second, and so on.

        Given a partner for each row, a row pauses at the end of a turn, keeping its cache, and
        goes on after the partner's reply.
        """
        waves = -(-len(prompts) // max(self.slots // group, 1))
        shards = meshes.row_shards(self.mesh)
        size = -(-len(prompts) // (waves * shards)) * shards
        width = bucket(max(map(len, prompts)) - 1)
        looking = bool(decoding.stop_strings or partners)
        steps = _STEPS_BETWEEN_LOOKS if looking else decoding.max_new_tokens
        network = self.network.clone(unrolled=True)
        completions: list[Completion] = []
        with jax.set_mesh(self.mesh):
            weights = _decoding_copy(self.network, self.mesh, params)
            for first in range(0, len(prompts), size):
                wave = prompts[first : first + size]
                prefix, rows = _start(wave, (size, group), width, decoding, first * group)
                listening = partners[first * group :][: len(wave) * group] if partners else None
                turns = Turns([*np.ndindex(len(wave), group)], listening, self.tokenizer, decoding)
                placed = meshes.shard_rows(self.mesh, (prefix, rows.prefix_length))
                caches = prefill(self.network, params, *placed, group, decoding.max_new_tokens)
                while (running := rows.active).any():
                    placed = meshes.shard_rows(self.mesh, rows)
                    caches, rows = decode(network, decoding, weights, caches, placed, key, steps)
                    rows = jax.tree.map(np.array, rows)
                    turns.review(rows, running)
                completions += turns.completions.values()
                del caches  # Before the next wave makes its own.
        return completions


def _start(
    prompts: Sequence[Sequence[int]],
    shape: tuple[int, int],
    width: int,
    decoding: Decoding,
    first_index: int,
) -> tuple[np.ndarray, Rows]:
    prefix = np.zeros((shape[0], width), np.int32)
    rows = Rows(
        tokens=np.zeros((*shape, 1 + decoding.max_new_tokens), np.int32),
        logp=np.zeros((*shape, 1 + decoding.max_new_tokens), np.float32),
        length=np.zeros(shape, np.int32),
        given=np.zeros(shape, np.int32),
        active=np.zeros(shape, bool),
        index=first_index + np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape),
        prefix_length=np.zeros(shape[0], np.int32),
    )
    for place, ids in enumerate(prompts):
        prefix[place, : len(ids) - 1], rows.tokens[place, :, 0] = ids[:-1], ids[-1]
        rows.prefix_length[place], rows.active[place] = len(ids) - 1, True
    return prefix, rows
