"""What a step or an evaluation puts in the logs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.episode import Episode, Finish


def means(lines: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each key, over the lines that have it."""
    values = defaultdict(list)
    for line in lines:
        for key, value in line.items():
            values[key].append(value)
    return {key: sum(found) / len(found) for key, found in values.items()}


def outcomes(episodes: Sequence[Episode]) -> dict[str, float]:
    """Reward, accuracy and length. Unscored episodes are counted, and left out of the first two."""
    verdicts = [e.verdict for e in episodes if e.verdict.reward is not None]
    return {
        "reward": float("nan"),
        "accuracy": float("nan"),
        **means({"reward": v.reward or 0.0, "accuracy": v.correct} for v in verdicts),
        **{f"reward/{name}": mean for name, mean in means(v.extras for v in verdicts).items()},
        "unscored": len(episodes) - len(verdicts),
        "length": float(np.mean([len(episode.ids) for episode in episodes])),
        "truncated": float(np.mean([episode.finish == Finish.TRUNCATED for episode in episodes])),
    }


def evaluation(episodes: Sequence[Episode]) -> dict[str, float]:
    scored = (e for e in episodes if e.verdict.reward is not None)
    by_source = means({e.prompt.problem.source: e.verdict.correct} for e in scored)
    line = outcomes(episodes) | {f"accuracy/{name}": by_source[name] for name in sorted(by_source)}
    return {f"eval/{key}": value for key, value in line.items()} | {"eval/problems": len(episodes)}


def transcripts(episodes: Sequence[Episode], step: int, count: int) -> list[dict[str, Any]]:
    """Lines for samples.jsonl, spread evenly over the episodes."""
    count = min(count, len(episodes))
    return [
        {
            "step": step,
            "source": episode.prompt.problem.source,
            "prompt": episode.prompt.problem.prompt,
            "completion": episode.text,
            "answer": str(episode.prompt.problem.answer),
            "reward": episode.verdict.reward,
            "finish": episode.finish.name.lower(),
        }
        for episode in (episodes[index * len(episodes) // count] for index in range(count))
    ]
