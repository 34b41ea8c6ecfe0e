"""Cutting an episode's text into steps, and finding the tokens that wrote each."""

import bisect
import itertools

from jaxrl.episode import Episode, Source
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Cut, cuts_of

_UNSAID = (Source.ENV, Source.PROMPT)


def steps_of(episode: Episode, separator: str) -> list[Cut]:
    """Returns the episode's turns if it called tools, or else its text cut at each separator."""
    if not episode.calls:
        return cuts_of(episode.text, separator)
    lengths = (len(span.text) for span in episode.spans if span.source not in _UNSAID)
    return list(itertools.pairwise([0, *itertools.accumulate(lengths)]))


def places_of(episode: Episode, tokenizer: Tokenizer, start: int, end: int) -> list[int]:
    """Returns the positions, after the prompt, of the tokens that hold these characters.

    The character after its end stands for the stop token.
    """
    own = [span.source not in _UNSAID for span in episode.spans for _ in span.ids]
    places = list(itertools.compress(range(len(own)), own))
    ids = list(itertools.compress(episode.ids, own))

    def written(last: int) -> int:
        return len(tokenizer.decode_piece(ids[: last + 1]))

    def holding(offset: int) -> int:
        return min(bisect.bisect_right(range(len(ids)), offset, key=written), len(ids) - 1)

    return places[holding(start) : holding(max(end - 1, 0)) + 1]
