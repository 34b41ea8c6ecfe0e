"""The `Actor`, through which a rollout function samples and grades episodes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jaxrl import media
from jaxrl.agents.runner import AgentRunner
from jaxrl.clients import Question, Remote, Reply, client_for, writing_limit
from jaxrl.episode import Episode, Prompt, Role, Source, Span
from jaxrl.errors import lists_attributes
from jaxrl.models.scorer import Scorer
from jaxrl.models.steering import Steering
from jaxrl.models.transformer import Params
from jaxrl.pieces import Notes, traits
from jaxrl.problem import content_of
from jaxrl.rollouts.groups import as_spare
from jaxrl.rollouts.matches import play_both_sides
from jaxrl.rollouts.pool import ProblemPool
from jaxrl.rollouts.sessions import EnvironmentRunner
from jaxrl.runtime import hosts
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Group, Sampler, add_tool_stops
from jaxrl.sampling.toolkit import Toolkit
from jaxrl.trees import Search

Responders = Toolkit | EnvironmentRunner | AgentRunner


class Player(NamedTuple):
    """Says which model plays a role, and whether it trains on those episodes."""

    model: str = "policy"
    trained: bool = True


@lists_attributes
@dataclasses.dataclass(frozen=True)
class Actor:
    """What a rollout function is given: it samples the policy, grades and asks other models.

    Attributes:
        sampler: Generates tokens. Its `tokenizer` is the policy's.
        params: The policy's weights.
        decoding: The temperature, the token limit and the stop tokens.
        group: How many episodes a prompt gets, unless it has its own `copies`.
        tools: The run's tools, environment or agent, or None for single-turn episodes.
        version: How many steps of this stage the weights have taken.
        limit: If above 0, this step's limit on new tokens.
        grade: `grade(episodes)` sets each episode's `verdict` in place. Call it only if the rollout
            needs rewards before it returns; the loop grades the rest.
        models: The run's other models and servers, by name.
        notes: The memory of the pieces that run on the host. It is in the checkpoint.
        problems: In training, all of the stage's problems by index, with slots for new ones.
        roles: Which model plays each role.
        peers: The names, among `models`, of the copies of the policy that are trained apart.
        search: The settings and pieces of tree search.
    """

    sampler: Sampler
    params: Params
    decoding: Decoding
    group: int
    tools: Responders | None = None
    version: int = 0
    limit: int = 0
    grade: Callable[[Sequence[Episode]], None] = lambda episodes: None
    models: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: Notes = dataclasses.field(default_factory=Notes)
    problems: ProblemPool = dataclasses.field(default_factory=ProblemPool)
    roles: Mapping[Role, Player] = dataclasses.field(default_factory=dict)
    peers: Sequence[str] = ()
    search: Search = Search()

    @property
    def scorer(self) -> Scorer:
        """A `Scorer` that computes log-probabilities and scores with the policy's weights."""
        return Scorer(self.sampler.network, self.params)

    @property
    def greedy(self) -> "Actor":
        """A copy of this actor that decodes at temperature 0."""
        return dataclasses.replace(
            self, decoding=dataclasses.replace(self.decoding, temperature=0.0)
        )

    @property
    def budget(self) -> int:
        """The most new tokens that a completion gets in this step."""
        return self.limit or self.decoding.max_new_tokens

    @property
    def plays_both_sides(self) -> bool:
        return isinstance(self.tools, EnvironmentRunner) and self.tools.is_for_two

    def player(self, role: Role) -> Player:
        return self.roles.get(role, Player())

    def stopping_at(self, *texts: str) -> "Actor":
        """Returns a copy that also stops at these strings."""
        stops = (*self.decoding.stop_strings, *texts)
        decoding = dataclasses.replace(self.decoding, stop_strings=stops)
        return dataclasses.replace(self, decoding=decoding)

    def played_by(self, name: str) -> "Actor":
        """Returns a copy that samples from `models[name]`, without tools.

        Pass prompts through the copy's `tokenize` first, since its vocabulary may differ.
        """
        model = self.models[name]
        sampler = dataclasses.replace(self.sampler, model=model, steering=None, guides=())
        decoding = dataclasses.replace(self.decoding, stop_ids=model.tokenizer.stop_ids)
        changes = dict(sampler=sampler, params=model.params, decoding=decoding, tools=None)
        return dataclasses.replace(self, **changes)

    def consult(self, name: str, questions: Sequence[Question], limit: int = 0) -> list[str | None]:
        """Returns the greedy reply of `models[name]` to each question, or None if it gave none.

        A question is text or chat messages. A `limit` above 0 caps the tokens of a reply. Only one
        host sends requests to a server.
        """
        client = client_for(name, self.models)
        limit = limit or max(writing_limit(client), self.decoding.max_new_tokens)

        def replies() -> list[Any]:
            return [x if isinstance(x, Reply) else (None, 0) for x in client.ask(questions, limit)]

        found = (
            hosts.on_leader(self.sampler.mesh, replies) if isinstance(client, Remote) else replies()
        )
        texts, metrics = [text for text, _ in found], self.notes.metrics
        metrics[f"tokens/{name}"] = metrics.get(f"tokens/{name}", 0) + sum(
            count for _, count in found
        )
        metrics[f"unanswered/{name}"] = metrics.get(f"unanswered/{name}", 0) + texts.count(None)
        return texts

    def with_steering(self, mix: Callable[..., jax.Array]) -> "Actor":
        """Returns a copy that samples from the logits that `mix` makes of its own and others'."""
        guides = [self.models[name] for name in traits(mix).models]
        steering = Steering(mix, tuple(guide.module for guide in guides))
        weights = [guide.params for guide in guides]
        sampler = dataclasses.replace(self.sampler, steering=steering, guides=weights)
        return dataclasses.replace(self, sampler=sampler)

    @property
    def turn_decoding(self) -> Decoding:
        """`decoding`, with a stop at the end of each tool call."""
        return add_tool_stops(self.decoding, self.tools)

    def begin(self, prompts: Sequence[Prompt], key: jax.Array) -> list[Group]:
        """Returns each prompt's rows with no tokens yet, for the sampler to `advance`."""
        return self.sampler.start(prompts, key, self.group, self.decoding, self.tools, self.limit)

    def sample(self, prompts: Sequence[Prompt], key: jax.Array, count: int = 0) -> list[Episode]:
        """Samples episodes from the policy, and does not grade them.

        Args:
            prompts: P tokenized prompts.
            key: A JAX random key.
            count: How many episodes each prompt gets. At 0, its `copies`, or else `group`.

        Returns:
            A flat list of P * count episodes, in the order of the prompts. An episode's `group` is
            the position of its prompt in `prompts`. In a game for two, they are one side's: the
            first's for a problem with an even index, and else the second's.
        """
        if count:
            prompts = [dataclasses.replace(prompt, copies=count) for prompt in prompts]
        if self.plays_both_sides:
            games = zip(prompts, play_both_sides(self, prompts, key), strict=True)
            return [episode for prompt, sides in games for episode in sides[prompt.index % 2]]
        return self.sampler.rollout(
            self.params,
            prompts,
            key,
            self.group,
            self.decoding,
            self.tools,
            self.limit,
            self.version,
        )

    def attempts(
        self, prompts: Sequence[Prompt], key: jax.Array, count: int = 0, greedy: bool = False
    ) -> list[list[Episode]]:
        """Samples and grades a group of episodes for each prompt.

        Args:
            prompts, key, count: As for `sample`.
            greedy: Whether to decode one episode per prompt at temperature 0, whatever `count` is.

        Returns:
            P lists of episodes, one for each prompt. Each episode has its `verdict`.
        """
        actor, count = (self.greedy, 1) if greedy else (self, count)
        episodes = actor.sample(prompts, key, count)
        self.grade(episodes)
        return [list(group) for _, group in itertools.groupby(episodes, lambda e: e.group)]

    def reword(self, prompt: Prompt, change: Callable[[str], str]) -> Prompt:
        """Returns the prompt with `change` applied to its text, or to its last user message.

        If the result is empty or too long for the context, the prompt is returned unchanged. If it
        names no image or sound, those of the old text go before it.
        """
        problem = dataclasses.replace(
            prompt.problem, prompt=rewrite_prompt(prompt.problem.prompt, change)
        )
        changed = self.tokenize(dataclasses.replace(prompt, problem=problem))
        room = self.sampler.network.architecture.max_positions - self.decoding.max_new_tokens
        return changed if 0 < len(changed.ids) <= room else prompt

    def fill_template(self, prompt: Prompt, template: str, **fields: Any) -> Prompt:
        """Rewords the prompt with a template, in which {prompt} stands for its own text."""
        return self.reword(prompt, lambda text: template.format(prompt=text, **fields))

    def tokenize(self, prompt: Prompt) -> Prompt:
        """Returns the prompt with its problem tokenized for this actor's model."""
        encode = (
            self.tools.format.prompt_ids if self.tools else self.sampler.tokenizer.encode_prompt
        )
        return dataclasses.replace(prompt, ids=encode(prompt.problem))


def rewrite_prompt(wording: Question, change: Callable[[str], str]) -> Question:
    """Applies `change` to a text, or to the last user message of a chat, and keeps its media."""

    def changed(old: str) -> str:
        new = change(old)
        # New words for a question are still about its pictures.
        lost = [] if media.found_in(new) or not new.strip() else media.found_in(old)
        return "".join(item.tag for item in lost) + new if lost else new

    if isinstance(wording, str):
        return changed(wording)
    last = max((n for n, message in enumerate(wording) if message["role"] == "user"), default=0)
    return [
        m | {"content": changed(content_of(m))} if n == last else m for n, m in enumerate(wording)
    ]


def sample(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Samples a group of episodes for each prompt.

    With no tools, each episode has one turn. In a game for two, each side is a group.
    """
    if not actor.plays_both_sides:
        return actor.sample(prompts, key)
    sides = itertools.chain(*play_both_sides(actor, prompts, key))
    # A game may end before the second side's first move.
    moved = ([e for e in side if e.sampled or e.fault] for side in sides)
    return [dataclasses.replace(e, group=n) for n, side in enumerate(moved) for e in side]


def rng_of(key: jax.Array) -> np.random.Generator:
    """Returns a NumPy generator seeded by `key`, for a rollout's own choices on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def softmax_probabilities(scores: Sequence[float], temperature: float) -> np.ndarray:
    """Returns the softmax of `scores / temperature`."""
    return softmax(np.array(scores) / temperature)


def keys_of(key: jax.Array) -> Iterator[jax.Array]:
    """Yields keys derived from `key`, for a rollout that samples several times."""
    return (jax.random.fold_in(key, number) for number in itertools.count(1))


def first_tries(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Returns one graded greedy episode for each prompt, marked as not to be trained on."""
    return as_spare(actor.attempts(prompts, key, greedy=True))


def first_ids(ids: Sequence[int], count: int) -> list[int]:
    """Returns the first `count` ids, or fewer if that would cut an image or a sound."""
    count = max(count, 0)
    while 0 < count < len(ids) and min(ids[count - 1], ids[count]) < 0:
        count -= 1
    return list(ids[:count])


def prefill_prompt(actor: Actor, prompt: Prompt, ids: Sequence[int], copies: int = 0) -> Prompt:
    """Returns a prompt whose completions continue `ids`, which count towards their limit."""
    ids = first_ids(ids, actor.budget - 1)
    opening = (
        [Span(Source.HINT, ids, text=actor.sampler.tokenizer.decode_piece(ids))] if ids else []
    )
    limit, copies = actor.budget - len(ids), copies or prompt.copies
    return dataclasses.replace(prompt, opening=opening, limit=limit, copies=copies)
