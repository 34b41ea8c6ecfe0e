"""What rollouts ask of groups of episodes, and how they hand them back."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from jaxrl.episode import Episode

Groups = list[list[Episode]]


def flat(groups: Iterable[Sequence[Episode]]) -> list[Episode]:
    return [episode for group in groups for episode in group]


def with_rewards(episodes: Iterable[Episode]) -> list[Episode]:
    """Those that were scored."""
    return [episode for episode in episodes if episode.verdict.reward is not None]


def mistakes(episodes: Iterable[Episode]) -> list[Episode]:
    """Those that were scored, and are wrong."""
    return [episode for episode in with_rewards(episodes) if not episode.verdict.correct]


def first_mistakes(groups: Groups) -> list[Episode]:
    """One from each group that has any."""
    return flat(mistakes(group)[:1] for group in groups)


def failed(groups: Groups) -> Groups:
    """Those in which some episodes were scored, and none is right."""
    return [group for group in groups if with_rewards(group) and not pass_rate(group)]


def pass_rate(group: Sequence[Episode]) -> float:
    """Over the attempts that were scored, and 0 if none was."""
    scored = with_rewards(group)
    return sum(episode.verdict.correct for episode in scored) / max(len(scored), 1)


def rewards_of(group: Sequence[Episode]) -> np.ndarray:
    """An attempt that was not scored has the mean of the others, and so stands out in no way."""
    found, mean = (episode.verdict.reward for episode in group), mean_reward(group)
    return np.array([mean if reward is None else reward for reward in found])


def mean_reward(group: Sequence[Episode]) -> float:
    """Over the attempts that were scored, and 0 if none was."""
    return float(np.mean([e.verdict.reward or 0.0 for e in with_rewards(group)] or 0.0))


def spent(groups: Sequence[Sequence[Episode]]) -> list[Episode]:
    """Episodes that were sampled only to decide something."""
    return [dataclasses.replace(episode, spare=True) for episode in flat(groups)]


def numbered(groups: Sequence[Sequence[Episode]]) -> list[Episode]:
    """The episodes of groups from several samplings, with a number for each group."""
    ordered = sorted(groups, key=lambda group: all(episode.spare for episode in group))
    for number, group in enumerate(ordered):
        for episode in group:
            episode.group = number
    return flat(ordered)
