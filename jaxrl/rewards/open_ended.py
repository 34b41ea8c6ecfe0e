"""Rules for answers that have no one right form."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.episode import Episode, Verdict
from jaxrl.errors import Unscorable, excerpt
from jaxrl.pieces import piece
from jaxrl.problem import Problem
from jaxrl.rewards.grader import Moment
from jaxrl.rewards.routes import repriced

_STYLES: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(text.split()),
    "paragraphs": lambda text: len(re.split(r"\n\s*\n", text.strip())),
    "headings": lambda text: len(re.findall(r"^#{1,6} ", text, re.MULTILINE)),
    "list_items": lambda text: len(re.findall(r"^ *(?:[-*]|\d+\.) ", text, re.MULTILINE)),
}


def _hits(text: str, keywords: Sequence[str]) -> list[str]:
    either = "|".join(re.escape(k.lower()) for k in sorted(filter(None, keywords), key=len)[::-1])
    return re.findall(rf"(?<!\w)(?:{either})(?!\w)", text.lower()) if either else []


def _in_order(first: Sequence[str], second: Sequence[str]) -> float:
    """Their longest common subsequence, over the longer of them."""
    lengths = [0] * (len(second) + 1)
    for word in first:
        above = lengths.copy()
        for n, other in enumerate(second):
            lengths[n + 1] = above[n] + 1 if word == other else max(above[n + 1], lengths[n])
    return lengths[-1] / max(len(first), len(second), 1)


def _keeps(text: str, rule: Mapping[str, Any]) -> float:
    if rule.get("count") not in _STYLES:
        raise Unscorable(
            f"a `style` must count one of {', '.join(_STYLES)}, unlike {excerpt(rule)}"
        )
    count, most = _STYLES[rule["count"]](text), rule.get("most")
    inside = (rule.get("least") or 0) <= count <= (count if most is None else most)
    return inside * (1.0 if rule.get("weight") is None else rule["weight"])


@piece(needs=("key_points",))
def reference_chain(completion: str, answer: Any, problem: Problem) -> dict[str, Any]:
    """RLVRR: for the answer's keywords in the answer's order, and for keeping each `style`.

    Each of the `key_points` is some lists of keywords, of which the best counts.
    """
    points = [
        max(
            (_in_order(_hits(str(answer), words), _hits(completion, words)) for words in lists),
            default=0.0,
        )
        for lists in problem.columns.get("key_points") or ()
    ]
    content = sum(points) / max(len(points), 1)
    style = sum(_keeps(completion, rule) for rule in problem.columns.get("style") or ())
    return {"reward": content + style, "correct": content >= 1, "content": content, "style": style}


@piece(needs=("mode",))
def mode_choice(
    episodes: Sequence[Episode],
    moment: Moment,
    *,
    verifier: Any = None,
    choice_weight: float = 0.3,
    values_weight: float = 0.15,
) -> list[Any]:
    """For opening with the problem's `mode`, <code> or <direct>, and for its `values` in code."""

    def result(episode: Episode, verdict: Verdict) -> Any:
        columns, text = episode.prompt.problem.columns, episode.text.lstrip()
        chosen = text.startswith(f"<{columns.get('mode')}>")
        code = text.partition("</code>")[0] if text.startswith("<code>") else ""
        values = Counter(map(str, columns.get("values") or ()))
        written = Counter(re.findall(r"-?\d+(?:\.\d+)?", code))
        kept = (values & written).total() / max(values.total(), 1)
        choice = chosen * (1 + verdict.correct) / 2
        reward = verdict.correct + choice_weight * choice + values_weight * kept
        return {"reward": reward, "correct": verdict.correct, "mode": chosen, "values": kept}

    return repriced(verifier, episodes, moment, result)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w']+", text.lower()))


def dialogue_reply(
    completion: str,
    problem: Problem,
    *,
    strategies: Sequence[str] = (),
    fallbacks: Sequence[str] = (),
    negations: Sequence[str] = ("not", "no", "never", "don't"),
) -> dict[str, Any]:
    """Refine and Imitate's table. The problem's solution is the human reply.

    A reply repeats an earlier turn if they share half of their words, and contradicts it if they
    differ by negations alone. `strategies` and `fallbacks` are phrases to look for.
    """
    prompt, said = problem.prompt, _words(completion)
    turns = prompt.splitlines() if isinstance(prompt, str) else [m["content"] for m in prompt]
    earlier = [words for words in map(_words, turns) if words]
    repeats = any(len(said & words) >= len(said | words) / 2 for words in earlier)
    contradicts = any(said ^ words <= set(negations) for words in earlier)
    if completion.strip() == (problem.solution or "").strip() != "":
        reward = 10.0
    elif not 2 < len(completion.split()) < 50:
        reward = -3.0
    elif repeats or contradicts:
        reward = -2.0
    elif any(phrase in completion for phrase in fallbacks):
        reward = 0.5
    else:
        reward = 4.0 if "?" not in completion and any(s in completion for s in strategies) else 2.0
    return {"reward": reward, "correct": reward > 0}


@piece(needs=("topic",))
def opens_with_topic(completion: str, problem: Problem) -> bool:
    """Whether it begins by naming its `topic`, such as the kind of image, in any brackets."""
    return completion.lstrip(" \n<[").lower().startswith(str(problem.columns.get("topic")).lower())
