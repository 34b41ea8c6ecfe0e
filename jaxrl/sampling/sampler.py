"""The sampler: from weights and prompts to completions."""

import collections
import dataclasses
import functools
import itertools
import sys
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.batch import bucket
from jaxrl.errors import JaxrlError
from jaxrl.models.steering import Steering
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.transformer import Params, Transformer
from jaxrl.runtime import hosts, transfer
from jaxrl.runtime import mesh as meshes
from jaxrl.sampling import remote
from jaxrl.sampling.completion import Completion, Partner
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.engine import Weights, cast, prepared
from jaxrl.sampling.geometry import Geometry
from jaxrl.sampling.scheduler import Scheduler
from jaxrl.sampling.turns import Turns

Group = Sequence[Completion]
# Groups of different sizes are cut into parts of this size, so that they compile nothing new.
_UNEVEN_GROUP = 4


@functools.partial(jax.jit, static_argnames="count")
def _row_keys(key: jax.Array, count: int) -> jax.Array:
    return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count)))


def require_unsteered(steered: bool) -> None:
    if steered:
        raise JaxrlError(
            "Hosts that only sample cannot run a steering function. Set sampler.devices to 0, or "
            "to fewer than a host has."
        )


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Samples completions.

    Attributes:
        slots: How many rows decode at once, on each shard of rows.
        paused: How many more may keep their cache while they wait for a reply, before new prompts
            wait too.
        gather: Whether each shard of rows has a whole copy of the weights.
        guides: The weights of the networks that `steering` names.
        cached: How many rows at full length one shard's memory has room for, if that is known.
        drawn: Tokens so far, by tokenizer, which tells another model's from the policy's.
    """

    network: Transformer
    tokenizer: Tokenizer
    mesh: Mesh
    slots: int
    paused: int = 256
    gather: bool = True
    steering: Steering | None = None
    guides: Sequence[Params] = ()
    cached: int = sys.maxsize
    drawn: collections.Counter[Tokenizer] = dataclasses.field(
        default_factory=collections.Counter, compare=False
    )

    @property
    def sampled(self) -> int:
        """How many tokens this model has drawn so far, here or in any copy of this sampler."""
        return self.drawn[self.tokenizer]

    def generate(
        self,
        params: Params,
        prompts: Sequence[Sequence[int]],
        group: int,
        decoding: Decoding,
        key: jax.Array,
        partner: Partner | None = None,
        version: int = 0,
    ) -> list[Completion]:
        """Returns `group` completions of the first prompt, then of the second, and so on.

        Given a partner, a row pauses at the end of a turn, keeping its cache, and goes on after
        the partner's reply.
        """
        groups = self.begin(prompts, group, key, partner)
        self.advance(self.load(params, version), decoding, groups)
        return [row for rows in groups for row in rows]

    def begin(
        self,
        prompts: Sequence[Sequence[int]],
        group: int | Sequence[int],
        key: jax.Array,
        partner: Partner | None = None,
    ) -> list[Group]:
        """Completions with no tokens yet: `group` for each prompt, or a number of its own."""
        sizes = [group] * len(prompts) if isinstance(group, int) else group
        keys = enumerate(np.asarray(_row_keys(key, bucket(sum(sizes)))).tolist())
        return [
            [Completion(prompt, key, n, partner) for n, key in itertools.islice(keys, size)]
            for prompt, size in zip(prompts, sizes, strict=True)
        ]

    def load(self, params: Params, version: int = 0) -> Weights:
        """Weights on the sampler's devices. On another mesh, they share no buffer with `params`."""
        networks = self.steering.networks if self.steering else ()
        guides = [self._loaded(*guide) for guide in zip(networks, self.guides, strict=True)]
        own = self._loaded(self.network, params)
        return own._replace(version=version, steering=self.steering, guides=guides)

    def _loaded(self, network: Transformer, params: Params) -> Weights:
        if (home := jax.tree.leaves(params)[0].sharding.mesh) != self.mesh:
            with jax.set_mesh(home):
                params, network = cast(network, params), network.clone(lora=None)
            if not hosts.is_in(self.mesh):
                require_unsteered(bool(self.steering))
                return remote.load(network, params, home, self.mesh, self.gather)
            params = transfer.moved(params, home, self.mesh)
        return prepared(network, self.mesh, self.gather, params)

    def advance(
        self,
        weights: Weights,
        decoding: Decoding,
        due: Sequence[Group],
        ahead: Sequence[Group] = (),
        carry: int = 0,
        segment: int = 0,
    ) -> None:
        """Finishes the groups that are `due`, and works on those `ahead`.

        Of those, it leaves the rows that wait for a reply, the last `carry` of the rest and, if
        `segment` is above 0, any that has grown by that many tokens.
        """
        groups, turns = [*due, *ahead], self.turns(decoding)
        limits = {r: len(r.ids) + segment for rows in ahead for r in rows if segment}
        rows = [row for group in groups for row in group]
        with jax.set_mesh(self.mesh):
            if waiting := [row for row in rows if row.waiting]:
                turns.hear(waiting, patient=False)
            size = len(groups[0]) if len(set(map(len, groups))) == 1 else _UNEVEN_GROUP
            geometry = self.geometry(
                *(decoding, -(-len(rows) // size), size),
                prompt=max(len(group[0].prompt) for group in groups),
                carried=max((len(row.ids) for row in rows if row.finish is None), default=0),
                looking=bool(decoding.stop_strings or rows[0].partner),
            )
            scheduler = Scheduler(
                self.network, weights, turns, geometry, groups, limits, self.paused
            )
            scheduler.run([row for group in due for row in group], carry)

    def turns(self, decoding: Decoding) -> Turns:
        return Turns(self.tokenizer, decoding, self.mesh, self.drawn)

    def geometry(
        self, decoding: Decoding, groups: int, group: int, prompt: int, carried: int, looking: bool
    ) -> Geometry:
        return Geometry.of(
            decoding,
            slots=self.slots,
            groups=-(-groups // meshes.row_shards(self.mesh)),
            group=group,
            prefix=prompt - 1,
            carried=carried,
            looking=looking,
            # Beside those in slots: those that wait, and a pack that has just been read.
            rows=min(self.cached, 2 * self.slots + self.paused) if looking or carried else 0,
            platform=meshes.platform(self.mesh),
        )

    def settle(self, decoding: Decoding, groups: Sequence[Group]) -> None:
        """Waits for every reply that is on its way."""
        self.turns(decoding).settle([row for rows in groups for row in rows])
