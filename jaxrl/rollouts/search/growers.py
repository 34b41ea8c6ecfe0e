"""Growers, which sample a tree's steps: as text, in an environment or in a formal system."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxrl.agents.runner import AgentRunner
from jaxrl.episode import Episode, Finish, Prompt, Source, Span, Verdict
from jaxrl.errors import JaxrlError
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import text_of
from jaxrl.rollouts.actor import Actor, keys_of, rng_of, sample
from jaxrl.sampling.branching import Branching
from jaxrl.sampling.completion import TurnRules
from jaxrl.sampling.decode import Decoding
from jaxrl.trees import Node, Tree
from jaxrl.trees.checkers import replay_proof

Families = list[list[Node]]


@functools.lru_cache(maxsize=8)
def _ending_steps(tokenizer: Tokenizer, vocabulary: int, separator: str) -> tuple[int, ...]:
    """Returns the tokens that contain the separator, so that the device can stop at them."""
    return tuple(n for n in range(vocabulary) if separator in tokenizer.decode([n]))


class PolicyGrower:
    """The base class of the growers. A node value may use its `actor`."""

    def __init__(self, actor: Actor, trees: Sequence[Tree], key: jax.Array, verified: bool):
        self.actor, self.verified, self._keys = actor, verified, keys_of(key)

    def steps(self, nodes: Sequence[Node], counts: Sequence[int]) -> Families:
        raise NotImplementedError

    def endings(self, nodes: Sequence[Node], count: int) -> Families:
        raise NotImplementedError

    def grade(self, leaves: Sequence[Node]) -> None:
        self.actor.grade(episodes := [self.episode(leaf) for leaf in leaves])
        for leaf, episode in zip(leaves, episodes, strict=True):
            leaf.verdict = episode.verdict

    def episode(self, node: Node) -> Episode:
        return node.episode()


class TextGrower(PolicyGrower):
    """Grows text: a step continues its parent's cache, up to a separator or a length."""

    def __init__(self, actor: Actor, trees: Sequence[Tree], key: jax.Array, verified: bool):
        super().__init__(actor, trees, key, verified)
        sampler, search, self._trees = actor.sampler, actor.search, trees
        if sampler.network.extras.latent:
            raise JaxrlError("A search does not work with model.extras.latent_until. Unset it.")
        self._whole = self._stepwise = dataclasses.replace(actor.decoding, min_new_tokens=0)
        if search.separator:
            vocabulary = sampler.network.architecture.vocabulary
            ends = _ending_steps(sampler.tokenizer, vocabulary, search.separator)
            self._stepwise = dataclasses.replace(
                self._whole,
                stop_ids=(*self._whole.stop_ids, *ends),
                stop_strings=(*self._whole.stop_strings, search.separator),
            )
        weights, prompts = sampler.load(actor.params, actor.version), [t.prompt.ids for t in trees]
        nodes = search.width * (search.rounds or 16)
        self._cache = Branching(sampler, weights, self._whole, prompts, search.width, nodes)
        for tree, root in zip(trees, self._cache.roots, strict=True):
            tree.root.state = root

    def steps(self, nodes: Sequence[Node], counts: Sequence[int]) -> Families:
        return self._grow(nodes, counts, self._stepwise, self.actor.search.step_tokens)

    def endings(self, nodes: Sequence[Node], count: int) -> Families:
        return self._grow(nodes, [count] * len(nodes), self._whole, 0)

    def _grow(
        self, nodes: Sequence[Node], counts: Sequence[int], decoding: Decoding, most: int
    ) -> Families:
        sampler = self.actor.sampler
        rows = sampler.begin([node.tree.prompt.ids for node in nodes], counts, next(self._keys))
        for row in itertools.chain(*rows):
            row.limit, row.turn_rules = self.actor.budget, TurnRules(most)
        self._cache.grow([node.state for node in nodes], rows, decoding)
        for tree in self._trees:
            tree.computed = self._cache.computed / len(self._trees)
        families = [
            [Node(n.tree, n, state=row) for row in own] for n, own in zip(nodes, rows, strict=True)
        ]
        for child in itertools.chain(*families):
            (span,), ids = child.state.spans, child.state.ids
            stopped = ids[-1] in self._whole.stop_ids
            child.text = sampler.tokenizer.decode_piece(ids[: len(ids) - stopped])
            step = sampler.tokenizer.decode_piece(span.ids[: len(span.ids) - stopped])
            child.spans = [dataclasses.replace(span, text=step)]
            child.routes = child.state.recorded()
            if stopped or any(stop in child.text for stop in self._whole.stop_strings):
                child.finish = Finish.STOPPED
            elif len(ids) >= self.actor.budget:
                child.finish = Finish.TRUNCATED
            if child.finish is not None:
                self._cache.forget(child.state)
            child.tree.count(child)
        return families


class TurnGrower(PolicyGrower):
    """Grows turns: a step is one turn and its reply, cut from an episode played to its end.

    The earlier turns are read anew and are not acted again, so the tools must keep no state.
    """

    def __init__(self, actor: Actor, trees: Sequence[Tree], key: jax.Array, verified: bool):
        super().__init__(actor, trees, key, verified)
        self._rest: dict[Node, Node] = {}

    def steps(self, nodes: Sequence[Node], counts: Sequence[int]) -> Families:
        return [
            [self._first_turn(node, episode) for episode in group]
            for node, group in zip(nodes, self._play(nodes, counts), strict=True)
        ]

    def endings(self, nodes: Sequence[Node], count: int) -> Families:
        """Returns leaves. The first is the rest of the episode that the node was cut from."""
        known = [[self._rest.pop(node)] if node in self._rest else [] for node in nodes]
        groups = self._play(nodes, [count - len(own) for own in known])
        return [
            own + [self._leaf(node, episode) for episode in group]
            for node, own, group in zip(nodes, known, groups, strict=True)
        ]

    def episode(self, node: Node) -> Episode:
        episode = node.episode()
        episode.calls = [call for step in node.path for call in step.state or ()]
        return episode

    def _play(self, nodes: Sequence[Node], counts: Sequence[int]) -> Iterator[list[Episode]]:
        asked = []
        for node, count in zip(nodes, counts, strict=True):
            spans = node.episode().spans
            room = self.actor.budget - sum(len(span.ids) for span in spans)
            changes = dict(opening=spans, limit=max(room, 1), copies=count)
            asked += [dataclasses.replace(node.tree.prompt, **changes)] * (count > 0)  # type: ignore[arg-type]
        episodes = iter(sample(self.actor, asked, next(self._keys)))
        return (list(itertools.islice(episodes, count)) for count in counts)

    def _first_turn(self, parent: Node, episode: Episode) -> Node:
        if not any(s.turn and s.source == Source.POLICY for s in self._new_spans(parent, episode)):
            return self._leaf(parent, episode)
        spans = [span for span in self._new_spans(parent, episode) if not span.turn]
        node = self._new_node(parent, spans, (episode.calls or ())[:1], None)
        node.routes = episode.routes
        self._rest[node] = self._leaf(node, episode, skipped=1)
        return node

    def _leaf(self, parent: Node, episode: Episode, skipped: int = 0) -> Node:
        calls = (episode.calls or ())[skipped:]
        leaf = self._new_node(parent, self._new_spans(parent, episode), calls, episode.finish)
        leaf.routes = episode.routes
        return leaf

    def _new_spans(self, parent: Node, episode: Episode) -> list[Span]:
        return episode.spans[sum(len(node.spans) for node in parent.path) :]

    def _new_node(
        self, parent: Node, spans: list[Span], calls: object, finish: Finish | None
    ) -> Node:
        node = Node(parent.tree, parent, spans, finish=finish, state=calls)
        node.text = parent.text + node.step
        return parent.tree.count(node)


class ProofGrower(PolicyGrower):
    """Grows proofs: the policy sees one state, and a checker applies its step.

    A proof needs no other verdict. A step that is an error, or that leads to a state which the tree
    already has, is a wrong leaf.
    """

    def __init__(self, actor: Actor, trees: Sequence[Tree], key: jax.Array, verified: bool):
        super().__init__(actor, trees, key, verified=True)
        checker, self._separator = actor.search.checker(), actor.search.separator or "\n"
        assert checker
        self.checker = checker
        self._stepper = dataclasses.replace(actor.stopping_at(self._separator), tools=None)
        for tree in trees:
            tree.root.state = text_of(tree.prompt.problem.prompt)

    def steps(self, nodes: Sequence[Node], counts: Sequence[int]) -> Families:
        asked = [
            dataclasses.replace(state_prompt(self.actor, node), copies=count)
            for node, count in zip(nodes, counts, strict=True)
        ]
        families: Families = [[] for _ in nodes]
        # These steps are not in their trees yet, and two of them may reach one state.
        first_ways: dict[tuple[Tree, str | None], tuple[Node, list[int]]] = {}
        for episode in sample(self._stepper, asked, next(self._keys)):
            parent = nodes[episode.group]
            step = episode.text.partition(self._separator)[0].strip()
            state = self.checker.apply(parent.state, step)
            way = parent, episode.ids
            known = first_ways.setdefault((parent.tree, state), way) != way
            known |= any(node.state == state for node in parent.tree.nodes)
            finish = Finish.STOPPED if state == "" else Finish.UNFINISHED
            text, going = parent.text + step + self._separator, state and not known
            node = Node(parent.tree, parent, episode.spans, text, None if going else finish, state)
            families[episode.group].append(parent.tree.count(node))
        return families

    def endings(self, nodes: Sequence[Node], count: int) -> Families:
        """Returns failed leaves and samples nothing, since an unfinished proof has failed."""
        return [
            [Node(node.tree, node, [], node.text, Finish.UNFINISHED) for _ in range(count)]
            for node in nodes
        ]

    def grade(self, leaves: Sequence[Node]) -> None:
        """Grades each proof by replaying it from the start."""
        for leaf in leaves:
            steps = leaf.text.split(self._separator)[:-1]
            right = leaf.state == "" == replay_proof(self.checker, leaf.tree.root.state, steps)
            leaf.verdict = Verdict(float(right), right)


def state_prompt(actor: Actor, node: Node) -> Prompt:
    """Returns the prompt that the policy sees at a node of a proof."""
    return actor.reword(node.tree.prompt, lambda _: node.state)


def start_trees(
    actor: Actor,
    prompts: Sequence[Prompt],
    key: jax.Array,
    verified: bool,
    kind: type[PolicyGrower] | None = None,
) -> Iterator[tuple[PolicyGrower, list[Tree]]]:
    """Yields a grower and new trees, as many at a time as fill the sampler's slots."""
    if isinstance(actor.tools, AgentRunner):
        raise JaxrlError(
            "A tree branches within an episode, and rollout.agent can only play one from its "
            "start. Use another method, or give the tools with --config.tools.functions."
        )
    kind = kind or (
        ProofGrower if actor.search.checker() else TurnGrower if actor.tools else TextGrower
    )
    size = max(actor.sampler.slots // actor.search.width, 1)
    size = 1 << (size.bit_length() - 1)
    for start, own in zip(range(0, len(prompts), size), keys_of(key), strict=False):
        batch = prompts[start : start + size]
        rngs: list[np.random.Generator] = rng_of(own).spawn(len(batch))
        trees = list(map(Tree, batch, itertools.count(start), rngs))
        yield kind(actor, trees, own, verified), trees


def search_trees(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, verified: bool = True
) -> list[Tree]:
    """Runs the actor's `search`, and returns a tree for each prompt."""
    found = []
    for grower, trees in start_trees(actor, prompts, key, verified):
        actor.search.run(grower, trees)
        found += trees
    return found
