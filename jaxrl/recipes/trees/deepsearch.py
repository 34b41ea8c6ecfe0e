"""DeepSearch: Overcome the Bottleneck of Reinforcement Learning with Verifiable Rewards via
Monte Carlo Tree Search.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.episode import Episode, Prompt, Source, Span, Verdict
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper, tuned
from jaxrl.rollouts.actor import Actor, sample
from jaxrl.rollouts.groups import failed, renumber_groups
from jaxrl.rollouts.search.tree_rows import as_rows, search_and_log
from jaxrl.trees import Node
from jaxrl.trees.tree import Tree

_MOST_CACHED = 4096
# DeepSearch's authors cut the limit on tokens into this many steps.
_DEPTH = 64


def deep_score(node: Node) -> float:
    return node.value if node.finish is not None else math.tanh(node.value)


def _with_cached(actor: Actor, group: list[Episode], ids: list[int]) -> list[Episode]:
    """Replaces one episode of an all-wrong group with a solution that a search found."""
    if failed([group]):
        text = actor.sampler.tokenizer.decode_piece(ids)
        found = Episode(group[0].prompt, 0, [Span(Source.TEACHER, ids, text=text)], text)
        found.settle(Verdict(1.0, True))
        group[0].spare, group = True, [*group, found]
    for episode in group:
        value = 1.0 if episode.verdict.correct else -1.0
        episode.spans = [dataclasses.replace(span, value=value) for span in episode.spans]
    return group


@PIECES.add("rollout.method")
@piece(writes=("node_value",), min_group=2, sizes_steps=True)
def deep_search(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, *, rare: float = 0.25
) -> list[Episode]:
    """Samples each group as paths of a search tree, and caches rare solutions (DeepSearch).

    Inner steps are worth tanh of their value. Where at most a `rare` share of the paths was right,
    one is kept, and the problem is not searched again.
    """
    cache = dict(actor.notes.kept.get("solutions", {}))
    names = {prompt.index: str(actor.problems.in_data(prompt)) for prompt in prompts}
    known, others = ([p for p in prompts if (names[p.index] in cache) == side] for side in (1, 0))
    search = dataclasses.replace(actor.search, leaves=actor.search.leaves or actor.group)
    if not (search.separator or search.step_tokens):
        search = dataclasses.replace(search, step_tokens=max(actor.budget // _DEPTH, 1))
    trees = search_and_log(dataclasses.replace(actor, search=search), others, key)
    actor.grade(plain := sample(actor, known, key))
    groups = [
        _with_cached(actor, list(group), cache[names[known[number].index]])
        for number, group in itertools.groupby(plain, lambda episode: episode.group)
    ]
    for tree in trees:
        right = [leaf for leaf in tree.leaves if leaf.is_right]
        lasting = not (actor.problems.is_made(tree.prompt) or actor.tools)
        if lasting and 0 < len(right) <= rare * len(tree.leaves):
            cache[names[tree.prompt.index]] = right[0].episode().ids
    actor.notes.kept["solutions"] = dict(list(cache.items())[-_MOST_CACHED:])
    actor.notes.metrics |= {"tree/cached": len(cache), "tree/skipped": len(known)}
    return renumber_groups(as_rows(actor, trees, deep_score) + groups)


def signed_value(value: float, result: float, weight: float) -> float:
    """Returns a node's new value, which stays above 0 if it has ever led to a right answer."""
    if value * result >= 0:
        return value + weight * result
    return weight * result if result > 0 else value


@PIECES.add("search.backup")
def signed(steps: Sequence[Node], *, least: float = 0.1) -> None:
    """Backs up 1 or -1 from one leaf: a right one if any, and the most confident (DeepSearch)."""
    if not (leaves := [step for step in steps if step.finish is not None and not step.visits]):
        return

    def rank(leaf: Node) -> tuple[bool, float]:
        logp = [x for node in leaf.path for x in node.logp]
        return leaf.is_right, sum(logp) / max(len(logp), 1)

    leaf = max(leaves, key=rank)
    for node in leaf.path:
        weight = max((node.depth + 1) / (leaf.depth + 1), least)
        node.value = signed_value(node.value, 1.0 if leaf.is_right else -1.0, weight)
        node.visits += 1


def frontier_score(node: Node, quality: float, unsure: float, deep: float, depth: int) -> float:
    assert node.parent
    mean = node.parent.value / max(node.parent.visits, 1)
    return quality * math.tanh(mean) + unsure * node.surprise + deep * math.sqrt(node.depth / depth)


@PIECES.add("search.select")
def frontier(
    tree: Tree, *, quality: float = 0.4, unsure: float = 0.0, deep: float = 0.01, depth: int = 64
) -> list[Node]:
    """Descends until a step ends a path, and then jumps to the best open node (DeepSearch)."""
    below = tree.last.children or [tree.last]
    if all(node.finish is None for node in below) and (ahead := [n for n in below if n.wanted]):
        return ahead[:1]
    others = [node for node in tree.open if node.parent]
    return sorted(others, key=lambda n: -frontier_score(n, quality, unsure, deep, depth))[:1]


@paper(
    159,
    demo_settings=demos.SMALL | {"search.step_tokens": 2, "search.width": 4},
    departs="The hard problems are chosen once, and a cached solution serves from the next time "
    "that its problem is drawn. A step that paths share takes loss once. Add `dapo` for its clip. "
    "A step is a 64th of the limit on tokens, unless `search.step_tokens` is set.",
)
def deepsearch(config: Mapping[str, Any]) -> Settings:
    """Replaces rollouts with a tree search on hard problems, with node values as advantages."""
    given = config.get("search", {})
    return tuned("rollout.method", "deep_search") | {
        "search.select": dict(name="frontier"),
        "search.backup": dict(name="signed"),
        "search.separator": "",
        "search.step_tokens": given.get("step_tokens", 0),
        "search.width": given["width"] if given.get("step_tokens") else 8,
        "search.rounds": 0,
        "search.leaves": config.get("rollout", {}).get("group", 8),
        "subset.hard": dict(name="pass_rate_band", high=0.25),
        "advantage": dict(name="node_values"),
    }
