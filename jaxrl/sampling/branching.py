"""Sampling a tree: a row that has ended keeps its cache, and other rows go on from it."""

import dataclasses
from collections.abc import Sequence

import jax

from jaxrl.batch import bucket
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling.completion import Completion
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler
from jaxrl.sampling.scheduler import Scheduler, Weights, _Row
from jaxrl.sampling.turns import Turns

# Each node has a page of its own, so pages are as small as the kernel allows.
_CPU_PAGE = 16


class Branching(Scheduler):
    """A child reads its parent's full pages where they lie, and gets a copy of the last one.

    Attributes:
        roots: A completion with no tokens for each prompt.
    """

    def __init__(
        self,
        sampler: Sampler,
        weights: Weights,
        decoding: Decoding,
        prompts: Sequence[Sequence[int]],
        width: int,
        nodes: int,
    ):
        """`width` is the usual number of children, and `nodes` the number expected in a tree."""
        self.roots = [Completion(prompt, (0, 0)) for prompt in prompts]
        self._kept: dict[Completion, _Row] = {}
        self._borrowed: dict[Completion, int] = {}
        longest, trees = max(map(len, prompts)), bucket(len(prompts))
        geometry = sampler.geometry(decoding, trees, width, longest, 0, looking=True)
        if meshes.platform(sampler.mesh) == "cpu":
            pages = -(-decoding.max_new_tokens // _CPU_PAGE)
            geometry = dataclasses.replace(geometry, page=_CPU_PAGE, pages_per_row=pages)
        geometry = dataclasses.replace(geometry, tail_slots=geometry.slots)
        turns, groups = Turns(sampler.tokenizer, decoding, sampler.mesh), [[r] for r in self.roots]
        with jax.set_mesh(sampler.mesh):
            limits = dict.fromkeys(self.roots, 0)
            super().__init__(sampler.network, weights, turns, geometry, groups, limits, 1)
            self.own.reserve(min(len(prompts) * nodes // self._shards, 16 * geometry.slots))
            while self._packs:
                self._read(self._packs.popleft())

    def grow(
        self, parents: Sequence[Completion], children: Sequence[Sequence[Completion]], how: Decoding
    ) -> None:
        """Decodes the new `children` of each parent, all in one batch, each from where it ended."""
        self._turns, size = dataclasses.replace(self._turns, decoding=how), self._geometry.group
        copies: list[list[tuple[int, int]]] = [[] for _ in range(self._shards)]
        with jax.set_mesh(self._mesh):
            for parent, family in zip(map(self._kept.__getitem__, parents), children, strict=True):
                shard, whole = parent.prefix.shard, parent.cached // self.own.size
                for number, child in enumerate(family):
                    if number % size == 0:
                        # The same pages, under which another `size` rows can be seated.
                        prefix = dataclasses.replace(parent.prefix)
                    child.ids, pages = list(parent.completion.ids), parent.pages[:whole]
                    self._borrowed[child] = whole
                    self.own.extend(shard, pages, parent.cached)
                    copies[shard] += zip(parent.pages[whole:], pages[whole:], strict=False)
                    home, limit = next(self._homes[shard]), self._turns.budget(child)
                    self._file(
                        _Row(child, prefix, number % size, home, limit, parent.cached, 0, pages)
                    )
            self.own.copy(self._mesh, copies)
            self.run([child for family in children for child in family], carry=0)

    def forget(self, completion: Completion) -> None:
        """Frees the pages of one that has no children, and will get none."""
        row = self._kept.pop(completion)
        self.own.release(row.prefix.shard, row.pages[self._borrowed.pop(completion) :])

    def _file(self, row: _Row) -> None:
        if row.completion.finish is None and row.limit:
            self._ready[row.prefix.shard].append(row)
        else:
            self._kept[row.completion] = row
