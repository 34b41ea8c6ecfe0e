"""Rewards with no answer to check: for agreeing with the policy's other completions."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.episode import Episode
from jaxrl.pieces import piece
from jaxrl.rewards.bleu import bleu_of
from jaxrl.rewards.reader import commonest, episode_ballots, judge
from jaxrl.rewards.routes import by_group, by_key
from jaxrl.rewards.text import accepted, given_answer, token_f1


def _voted(group: Sequence[Episode], voters: Sequence[Episode]) -> list[Any]:
    """One with no answer that can be read abstains. Of two answers as common, the first wins."""
    answers = episode_ballots([*group, *voters])
    own, votes = answers[: len(group)], answers[len(group) :]
    label, watched = None if (first := commonest(votes)) is None else votes[first], {}
    if (problem := group[0].prompt.problem).answer is not None:
        right = label is not None and judge(label, problem.answer, problem.prompt).correct
        watched = {"label_accuracy": right}
    return [{"reward": a is not None and a == label, "extracted": a or ""} | watched for a in own]


@piece(min_group=2)
def majority_vote(episodes: Sequence[Episode]) -> list[Any]:
    """1 for the answer that is commonest in the group."""
    return by_group(episodes, lambda group: _voted(group, group))


def _across_wordings(episodes: Sequence[Episode], results: Any) -> list[Any]:
    """`results(group, others)`, where the others answer the same problem in other words."""

    def of_problem(_: int, every: list[Episode]) -> list[Any]:
        def of_group(group: list[Episode]) -> Any:
            wording = group[0].prompt.problem.prompt
            return results(group, [e for e in every if e.prompt.problem.prompt != wording])

        return by_group(every, of_group)

    return by_key(episodes, lambda episode: episode.prompt.index, of_problem)


@piece(min_group=2, coupled=True)
def cross_vote(episodes: Sequence[Episode]) -> list[Any]:
    """Co-Reward: 1 for the answer that is commonest under the problem's other wordings."""
    return _across_wordings(episodes, _voted)


@piece(min_group=2)
def answer_frequency(episodes: Sequence[Episode], *, entropy_weight: float = 0.75) -> list[Any]:
    """TTRV: an answer's share of its group, less the entropy of those shares over its most."""

    def results(group: list[Episode]) -> list[Any]:
        counts = Counter(answers := episode_ballots(group))
        votes = len(group) - counts.pop(None, 0)
        shares = {answer: count / votes for answer, count in counts.items()}
        entropy = -sum(x * math.log(x) for x in shares.values()) / math.log(max(len(shares), 2))
        fields = ((counts[a] / len(group) - entropy_weight * entropy, a or "") for a in answers)
        return [{"reward": x, "entropy": entropy, "extracted": answer} for x, answer in fields]

    return by_group(episodes, results)


@piece(coupled=True)
def group_similarity(
    episodes: Sequence[Episode],
    tokenizer: Any = None,
    *,
    order: int = 2,
    answer_weight: float = 1.0,
) -> list[Any]:
    """Con-RAG: the mean BLEU against each reply to another wording, and word F1 with the answer."""
    others = _across_wordings(episodes, lambda group, rest: [rest] * len(group))
    ids = {text: tokenizer.encode(text, literal=True) for text in {e.text for e in episodes}}
    pairs = [
        (ids[e.text], [ids[o.text]]) for e, rest in zip(episodes, others, strict=True) for o in rest
    ]
    found = iter(bleu_of(pairs, order))

    def result(episode: Episode, rest: list[Episode]) -> dict[str, Any]:
        alike = np.sum(list(itertools.islice(found, len(rest)))) / max(len(rest), 1)
        answer, words = episode.prompt.problem.answer, given_answer(episode.text).lower().split()
        options = [] if answer is None else accepted(answer)
        f1 = max((token_f1(words, option.lower().split()) for option in options), default=0.0)
        return {"reward": alike + answer_weight * f1, "consistency": alike}

    return list(map(result, episodes, others))
