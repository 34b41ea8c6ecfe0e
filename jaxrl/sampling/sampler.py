"""The host half of sampling: waves of prompts, stop strings, and completions as text."""

import bisect
import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from jaxrl.batch import bucket
from jaxrl.episode import Finish, Source, Span
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.transformer import Params, Transformer, unroll
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.decode import Decoding, Rows, decode, prefill

# Stop strings span tokens, so the host looks for them in the text, this often.
_STEPS_BETWEEN_LOOKS = 16


@dataclasses.dataclass(frozen=True)
class Completion:
    """What followed a prompt. The spans include a stop token; the text does not."""

    spans: list[Span]
    text: str
    finish: Finish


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
    ) -> list[Completion]:
        """Returns `group` completions of the first prompt, then of the second, and so on."""
        waves = -(-len(prompts) // max(self.slots // group, 1))
        shards = meshes.row_shards(self.mesh)
        size = -(-len(prompts) // (waves * shards)) * shards
        width = bucket(max(map(len, prompts)) - 1)
        completions = []
        with jax.set_mesh(self.mesh):
            weights = _decoding_copy(self.network, self.mesh, params)
            for first in range(0, len(prompts), size):
                wave = prompts[first : first + size]
                prefix, rows = _start(wave, (size, group), width, decoding, first * group)
                rows = self._run(params, weights, prefix, rows, decoding, key)
                completions += [
                    self._completion(rows, at, decoding) for at in np.ndindex(len(wave), group)
                ]
        return completions

    def _run(
        self,
        params: Params,
        weights: Params,
        prefix: np.ndarray,
        rows: Rows,
        decoding: Decoding,
        key: jax.Array,
    ) -> Rows:
        placed = meshes.shard_rows(self.mesh, (prefix, rows.prefix_length))
        caches = prefill(
            self.network, params, *placed, rows.length.shape[1], decoding.max_new_tokens
        )
        unrolled = self.network.clone(unrolled=True)
        steps = _STEPS_BETWEEN_LOOKS if decoding.stop_strings else decoding.max_new_tokens
        while (running := rows.active).any():
            placed = meshes.shard_rows(self.mesh, rows)
            caches, rows = decode(unrolled, decoding, weights, caches, placed, key, steps)
            rows = jax.tree.map(np.array, rows)
            if decoding.stop_strings:
                for at in zip(*running.nonzero(), strict=True):
                    self._cut_at_stop_string(rows, at, decoding.stop_strings)
        return rows

    def _cut_at_stop_string(self, rows: Rows, at: tuple[int, ...], stops: Sequence[str]) -> None:
        """Ends a row with the token that completes its first stop string, if it has one."""
        ids = rows.tokens[at][1 : 1 + rows.length[at]].tolist()

        def stopped(count: int) -> bool:
            text = self.tokenizer.decode(ids[:count])
            return any(stop in text for stop in stops)

        if stopped(len(ids)):
            rows.length[at] = bisect.bisect_left(range(len(ids)), True, key=stopped)
            rows.active[at] = False

    def _completion(self, rows: Rows, at: tuple[int, ...], decoding: Decoding) -> Completion:
        written = slice(1, 1 + rows.length[at])
        ids = rows.tokens[at][written].tolist()
        ended = ids[-1] in decoding.stop_ids
        text = self.tokenizer.decode(ids[:-1] if ended else ids)
        stopped = ended or any(stop in text for stop in decoding.stop_strings)
        span = Span(Source.POLICY, ids, rows.logp[at][written])
        return Completion([span], text, Finish.STOPPED if stopped else Finish.TRUNCATED)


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
        active=np.zeros(shape, bool),
        index=first_index + np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape),
        prefix_length=np.zeros(shape[0], np.int32),
    )
    for place, ids in enumerate(prompts):
        prefix[place, : len(ids) - 1], rows.tokens[place, :, 0] = ids[:-1], ids[-1]
        rows.prefix_length[place], rows.active[place] = len(ids) - 1, True
    return prefix, rows
