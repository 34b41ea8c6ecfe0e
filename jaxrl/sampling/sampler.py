"""The sampler: from weights and problems to episodes."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.batch import bucket
from jaxrl.episode import Episode, Prompt
from jaxrl.errors import JaxrlError, lists_attributes
from jaxrl.models.steering import Steering
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.towers.encoding import mesh_of
from jaxrl.models.towers.placing import Reader, tower_of
from jaxrl.models.transformer import Params, Transformer
from jaxrl.runtime import chips, hosts, transfer
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.compiling import Program
from jaxrl.sampling import placement, remote
from jaxrl.sampling.completion import Completion, Responder, by_prompt, release
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.engine import Engine, Weights, cast, for_sampling, prepare_weights
from jaxrl.sampling.prompts import tokenize
from jaxrl.sampling.scheduler import Scheduler
from jaxrl.sampling.shapes import DecodeShapes
from jaxrl.sampling.toolkit import Tools, make_toolkit
from jaxrl.sampling.turns import Turns

if TYPE_CHECKING:
    from jaxrl.model import Model

Group = Sequence[Completion]
# Groups of different sizes are cut into parts of this size, so that they compile nothing new.
_UNEVEN_GROUP = 4


@functools.partial(Program, tiny_level=0, static_argnames="count")
def _row_keys(key: jax.Array, count: int) -> jax.Array:
    return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count)))


def require_unsteered(steered: bool) -> None:
    if steered:
        raise JaxrlError(
            "Hosts that only sample cannot run a steering function. Set sampler.devices to 0, or "
            "to fewer than a host has."
        )


def to_episode(prompt: Prompt, group: int, row: Completion) -> Episode:
    """Returns the record of a row that has finished."""
    assert row.finish is not None
    calls = row.calls if row.responder else None
    text = "".join(span.text for span in prompt.opening) + row.text
    text = row.result if isinstance(row.result, str) else text
    if row.turn_rules.prompted:
        prompt = dataclasses.replace(prompt, ids=row.prompt)
    spans = [*prompt.opening, *row.spans]
    ending: Any = dict(calls=calls, fault=row.fault, result=row.result, routes=row.recorded())
    return Episode(prompt, group, spans, text, row.finish, **ending)


def add_tool_stops(decoding: Decoding, tools: Any) -> Decoding:
    """Adds a stop at the end of each tool call, or of each action in an environment."""
    stops = tools.format.stop_strings if tools else ()
    return dataclasses.replace(decoding, stop_strings=(*decoding.stop_strings, *stops))


@lists_attributes
@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """Samples episodes with continuous batching, reading each prompt once for its group.

    Attributes:
        model: Gives the module, the tokenizer and the devices. Weights come with each call.
        slots: How many rows decode at once, on each shard of rows. At 0, the cache decides.
        paused: How many more rows may keep their cache while they wait for a tool, before new
            prompts wait too. At 0, four times the slots.
        mesh: Where it decodes. By default, the model's devices, in the layout that a run chooses.
        gather: With a `mesh`, whether each shard of rows has a whole copy of the weights.
        memory: The bytes of one device. By default, what the device says.
        cache_bytes: The most that the pool of pages takes of a device. At 0, it is fitted.
        longest_prompt: A length that prompts may reach, so that a longer one compiles nothing.
        steering: A hook that changes the logits, and `guides` the weights of the models it uses.
        drawn: The number of tokens drawn so far, by tokenizer, which tells the models apart.
    """

    model: "Model"
    slots: int = 0
    paused: int = 0
    _: dataclasses.KW_ONLY
    mesh: Any = None
    gather: bool = True
    memory: int = 0
    cache_bytes: int = 0
    longest_prompt: int = 0
    steering: Steering | None = None
    guides: Sequence[Params] = dataclasses.field(default=(), repr=False)
    drawn: collections.Counter[Tokenizer] = dataclasses.field(default_factory=collections.Counter)

    def __post_init__(self) -> None:
        if not hasattr(self.model, "module"):
            raise JaxrlError("A Sampler takes a model, as from jaxrl.load_model(path).")
        if self.mesh is None:
            memory = self.memory or min(hosts.all_gather(self.model.mesh, chips.device_memory()))
            mesh, gather = placement.sampler_layout(self.network, self.model.mesh, memory)
            vars(self).update(mesh=mesh, gather=gather, memory=memory)

    @property
    def network(self) -> Transformer:
        return self.model.module

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    @property
    def has_own_devices(self) -> bool:
        return self.mesh.devices.flat[0] not in set(self.model.mesh.devices.flat)

    @property
    def most_paused(self) -> int:
        return self.paused or 4 * self.slots

    @property
    def cache_tokens(self) -> int:
        """The most tokens that one shard's pool may hold."""
        return placement.cache_tokens(self)

    @property
    def latent_width(self) -> int:
        return self.network.architecture.width if self.network.extras.latent else 0

    @property
    def sampled(self) -> int:
        """How many tokens this model has drawn so far, here or in any copy of this sampler."""
        return self.drawn[self.tokenizer]

    def sample(
        self,
        params: Params,
        problems: Sequence[Any],
        key: jax.Array | int,
        *,
        group: int = 1,
        max_new_tokens: int = 256,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: Sequence[str] = (),
        tools: Tools = (),
    ) -> list[Episode]:
        """Returns `group` episodes for the first problem, then for the second, and so on.

        Args:
            params: The weights to sample from, such as a learner's `state.params`.
            problems: Each is a `Problem`, a text or a chat. As in a run, an instruct model gets
                its chat template.
            key: A JAX random key or a seed. It decides the draws, however rows are scheduled.
            group: How many episodes each problem gets.
            max_new_tokens: The most tokens after each prompt.
            temperature: 0 is greedy. A `top_k` of 0 and a `top_p` of 1 keep every token.
            stop: Strings that end a completion, beside the model's stop tokens.
            tools: Functions that the model may call, or a dict of the config's `tools` keys.
        """
        if min(group, max_new_tokens) < 1 or min(temperature, top_k) < 0 or not 0 < top_p <= 1:
            raise JaxrlError(
                "Give at least 1 completion of each prompt, max_new_tokens >= 1, temperature >= 0, "
                "top_k >= 0 and 0 < top_p <= 1."
            )
        params, toolkit = self.model.shard(params), make_toolkit(self.tokenizer, tools)
        if not (prompts := tokenize(problems, self.model.folder, toolkit, max_new_tokens)):
            return []
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        decoding = Decoding(
            max_new_tokens, 0, temperature, top_k, top_p, self.tokenizer.stop_ids, stops
        )
        longest = max(len(prompt.ids) for prompt in prompts)
        resident = max(hosts.all_gather(self.model.mesh, meshes.live_bytes(self.model.mesh)))
        sampler = placement.fit_cache(self, longest, max_new_tokens, resident)
        given: Any = jax.random.key(key) if isinstance(key, int | np.integer) else key
        # By way of the host, because the key may belong to another mesh than the model's.
        key_data: Any = np.asarray(jax.random.key_data(given))
        with jax.set_mesh(self.model.mesh):
            own_key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
            episodes = sampler.rollout(params, prompts, own_key, group, decoding, toolkit)
        for episode in episodes:
            episode.budget, episode.temperature = max_new_tokens, temperature or 1.0
        return episodes

    def rollout(
        self,
        params: Params,
        prompts: Sequence[Prompt],
        key: jax.Array,
        group: int,
        decoding: Decoding,
        tools: Any = None,
        limit: int = 0,
        version: int = 0,
    ) -> list[Episode]:
        """Works like `sample`, for tokenized prompts and a built toolkit or environment.

        Args:
            decoding: The temperature, the token limit and the stops.
            limit: If above 0, a lower limit on new tokens than that of `decoding`.
            version: How many steps `params` have been trained for. Each token records it.
        """
        if groups := self.start(prompts, key, group, decoding, tools, limit):
            try:
                self.advance(self.load(params, version), add_tool_stops(decoding, tools), groups)
            finally:
                release(groups)
        return [to_episode(prompts[n], n, row) for n, rows in enumerate(groups) for row in rows]

    def start(
        self,
        prompts: Sequence[Prompt],
        key: jax.Array,
        group: int,
        decoding: Decoding,
        tools: Any = None,
        limit: int = 0,
    ) -> list[Group]:
        """Returns each prompt's rows, with their tools and no tokens yet, to pass to `advance`."""
        ids = [np.concatenate([p.ids, *(s.ids for s in p.opening)]).astype(int) for p in prompts]
        sizes = [prompt.copies or group for prompt in prompts]
        groups = self.begin(ids, sizes, key)  # type: ignore[arg-type]
        most = decoding.max_new_tokens
        for prompt, rows in zip(prompts, groups, strict=True):
            for row in rows:
                row.limit = min(prompt.limit or limit or most, most)
                if tools:
                    tools.attach(row, prompt)
        # Waiting here keeps timing from deciding which first observations are prefilled.
        try:
            self.settle(add_tool_stops(decoding, tools), groups)
        except BaseException:
            release(groups)
            raise
        return groups

    def generate(
        self,
        params: Params,
        prompts: Sequence[Sequence[int]],
        group: int,
        decoding: Decoding,
        key: jax.Array,
        responder: Responder | None = None,
        version: int = 0,
    ) -> list[Completion]:
        """Returns `group` completions of the first prompt, then of the second, and so on.

        `prompts` are lists of token ids. With a responder, a row pauses at the end of a turn, keeps
        its cache, and goes on after the reply.
        """
        groups = self.begin(prompts, group, key, responder)
        self.advance(self.load(params, version), decoding, groups)
        return [row for rows in groups for row in rows]

    def begin(
        self,
        prompts: Sequence[Sequence[int]],
        group: int | Sequence[int],
        key: jax.Array,
        responder: Responder | None = None,
    ) -> list[Group]:
        """Returns empty completions of these token ids. `group` is a count, or one per prompt."""
        sizes = [group] * len(prompts) if isinstance(group, int) else group
        keys = enumerate(np.asarray(_row_keys(key, bucket(sum(sizes)))).tolist())
        return [
            [Completion(prompt, key, n, responder) for n, key in itertools.islice(keys, size)]
            for prompt, size in zip(prompts, sizes, strict=True)
        ]

    def load(self, params: Params, version: int = 0) -> Weights:
        """Returns `params` on the sampler's devices. On another mesh they share no buffer."""
        networks = self.steering.networks if self.steering else ()
        guides = [self._load_network(*guide) for guide in zip(networks, self.guides, strict=True)]
        own = self._load_network(self.network, params)
        return own._replace(version=version, steering=self.steering, guides=guides)

    def copy_to_own_devices(self, model: "Model") -> "Model":
        """Returns the model on the sampler's mesh, cast for sampling, with any adapter merged."""
        params = transfer.move_params(cast(model.module, model.params), model.mesh, self.mesh)
        module = for_sampling(model.module)
        return dataclasses.replace(model, module=module, mesh=self.mesh, load=lambda mesh: params)

    def _load_network(self, network: Transformer, params: Params) -> Weights:
        text = {name: value for name, value in params.items() if name != "tower"}
        if (tower := params.get("tower")) is None:
            return self._load_text(network, text)
        # The encoder stays at home if it can, where what it has read also serves the learner.
        home = mesh_of(tower)
        if hosts.is_in(self.mesh) and self.mesh.devices.flat[0] not in set(home.devices.flat):
            tower = transfer.move_params(tower, home, self.mesh)
        elif network.towers == "trained":  # An update may take the buffers while rows decode.
            with jax.set_mesh(home):
                tower = meshes.copy_state(home, tower)
        return self._load_text(network, text)._replace(reader=Reader(network, tower))

    def readers(self, weights: Weights, prompts: Sequence[Any], replies: bool = False) -> Any:
        """Returns each network's `Reader`, if these ids have media or `replies` may bring some."""
        readers = [member.reader for member in (weights, *weights.guides)]
        if not any(np.min(ids) < 0 for ids in prompts if len(ids)):
            return readers if replies and all(readers) else []
        for network in (self.network, *(weights.steering.networks if weights.steering else ())):
            tower_of(network)
        return readers

    def _load_text(self, network: Transformer, params: Params) -> Weights:
        if (home := jax.tree.leaves(params)[0].sharding.mesh) != self.mesh:
            with jax.set_mesh(home):
                params, network = cast(network, params), for_sampling(network)
            if not hosts.is_in(self.mesh):
                require_unsteered(bool(self.steering))
                return remote.load(network, params, home, self.mesh, self.gather)
            params = transfer.move_params(params, home, self.mesh)
        return prepare_weights(network, self.mesh, self.gather, params)

    def advance(
        self,
        weights: Weights,
        decoding: Decoding,
        due: Sequence[Group],
        ahead: Sequence[Group] = (),
        carry: int = 0,
        segment: int = 0,
    ) -> None:
        """Finishes the groups that are `due`, and makes progress on those `ahead`.

        Among those ahead, it leaves unfinished the rows that wait for a reply, the last `carry` of
        the rest and, if `segment` is above 0, any that has grown by that many tokens.
        """
        groups, turns = [*due, *ahead], self.turns(decoding)
        limits = {r: len(r.ids) + segment for rows in ahead for r in rows if segment}
        rows = [row for group in groups for row in group]
        with jax.set_mesh(self.mesh):
            if waiting := [row for row in rows if row.waiting]:
                turns.collect_replies(waiting, block=False)
            size = len(groups[0]) if len(set(map(len, groups))) == 1 else _UNEVEN_GROUP
            # Agents that each word their first call anew leave a group nothing to share.
            size = 1 if sum(len(by_prompt(group)) for group in groups) > 2 * len(groups) else size
            polling = bool(decoding.stop_strings or rows[0].responder)
            prompt = max(len(row.prompt) for row in rows)
            shapes = self.decode_shapes(decoding, -(-len(rows) // size), size, prompt, polling)
            scheduler = Scheduler(
                *(self.open_engine(weights, shapes), turns, shapes),
                *(meshes.row_shards(self.mesh), groups),
                limits=limits,
                most_paused=self.most_paused,
                version=weights.version,
                latent=self.latent_width,
                readers=self.readers(
                    weights, [own[0].prompt for own in groups], bool(rows[0].responder)
                ),
            )
            scheduler.compile_tail()
            scheduler.run([row for group in due for row in group], carry)

    def open_engine(self, weights: Weights, shapes: DecodeShapes) -> Engine:
        """Returns an engine with an empty cache, on this host or on those that sample."""
        engine: Any = Engine if hosts.is_in(self.mesh) else remote.RemoteEngine
        return engine(self.mesh, self.network, weights, shapes)

    def turns(self, decoding: Decoding) -> Turns:
        """Returns the object that ends turns and adds replies under these decoding settings."""
        return Turns(self.tokenizer, decoding, self.mesh, self.drawn)

    def decode_shapes(
        self,
        decoding: Decoding,
        groups: int,
        group: int,
        prompt: int,
        polling: bool,
        page: int = 0,
        kept: int = 0,
    ) -> DecodeShapes:
        """Chooses static shapes for `groups` groups of `group` rows, and `kept` that have ended."""
        return DecodeShapes.of(
            budget=decoding.max_new_tokens,
            slots=self.slots,
            groups=-(-groups // meshes.row_shards(self.mesh)),
            group=group,
            prefix=max(prompt, self.longest_prompt) - 1,
            polling=polling,
            paused=self.most_paused * polling,
            cache_tokens=self.cache_tokens,
            platform=meshes.platform(self.mesh),
            page=page,
            state_tokens=-(-placement.state_bytes(self) // placement.token_bytes(self)),
            kept=kept // meshes.row_shards(self.mesh),
            routed=bool(self.network.architecture.experts),
        )

    def settle(self, decoding: Decoding, groups: Sequence[Group]) -> None:
        """Waits for every pending reply to these groups' rows."""
        self.turns(decoding).settle([row for rows in groups for row in rows])
