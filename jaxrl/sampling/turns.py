"""A wave's rows between dispatches: where each turn ends, and what is said in reply."""

import bisect
import concurrent.futures
import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from jaxrl.episode import Finish, Source, Span
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.sampling.decode import Decoding, Rows

Reply = concurrent.futures.Future[list[int] | None]
Place = tuple[int, ...]


class Partner(Protocol):
    def respond(self, ids: Sequence[int], text: str, start: int) -> Finish | Reply:
        """Hears a whole turn, `start` tokens into the completion, and ends the episode or replies.

        A reply of None means a fault that is not the policy's.
        """


@dataclasses.dataclass
class Completion:
    """What followed a prompt. `text` is the policy's own words alone, without stop tokens."""

    spans: list[Span] = dataclasses.field(default_factory=list)
    text: str = ""
    finish: Finish = Finish.TRUNCATED


class Turns:
    """Ends turns, and resumes rows when their replies arrive.

    A row's tokens depend only on its own context and draws, never on the order of arrival.
    """

    def __init__(
        self,
        places: Sequence[Place],
        partners: Sequence[Partner] | None,
        tokenizer: Tokenizer,
        decoding: Decoding,
    ):
        self.completions = {place: Completion() for place in places}
        self._partners = dict(zip(places, partners, strict=True)) if partners else {}
        self._tokenizer, self._decoding = tokenizer, decoding
        self._waiting: dict[Reply, Place] = {}

    def review(self, rows: Rows, running: np.ndarray) -> None:
        """Edits `rows` after a dispatch. Waits for a reply only when no row can decode."""
        for place in zip(*(axis.tolist() for axis in running.nonzero()), strict=True):
            self._end_turn_if_over(rows, place)
        while self._waiting:
            patience = 0 if rows.active.any() else None
            arrived, _ = concurrent.futures.wait(self._waiting, patience, "FIRST_COMPLETED")
            for reply in arrived:
                self._resume(rows, self._waiting.pop(reply), reply.result())
            if rows.active.any():
                break

    def _end_turn_if_over(self, rows: Rows, place: Place) -> None:
        start, decode = int(rows.given[place]), self._tokenizer.decode
        ids = rows.tokens[place][1 + start : 1 + rows.length[place]].tolist()

        def has_stop(count: int) -> bool:
            text = decode(ids[:count])
            return any(stop in text for stop in self._decoding.stop_strings)

        if at_stop_string := bool(self._decoding.stop_strings) and has_stop(len(ids)):
            # Keeps the whole token that completes the string. The cache past it is written over.
            ids = ids[: bisect.bisect_left(range(len(ids)), True, key=has_stop)]
            rows.length[place], rows.active[place] = start + len(ids), False
        if rows.active[place]:
            return
        at_stop_id = ids[-1] in self._decoding.stop_ids
        text, completion = decode(ids[:-1] if at_stop_id else ids), self.completions[place]
        logp = rows.logp[place][1 + start : 1 + start + len(ids)]
        completion.spans.append(Span(Source.POLICY, ids, logp, len(completion.spans) // 2, text))
        completion.text += text
        if at_stop_id or at_stop_string:
            partner = self._partners.get(place)
            response = partner.respond(ids, text, start) if partner else Finish.STOPPED
            if isinstance(response, Finish):
                completion.finish = response
            else:
                self._waiting[response] = place

    def _resume(self, rows: Rows, place: Place, ids: list[int] | None) -> None:
        completion, start = self.completions[place], int(rows.length[place])
        if ids is None:
            completion.finish = Finish.ERROR
        elif start + len(ids) < self._decoding.max_new_tokens:
            turn, text = len(completion.spans) // 2, self._tokenizer.decode(ids)
            completion.spans.append(Span(Source.ENV, ids, None, turn, text))
            rows.tokens[place][1 + start : 1 + start + len(ids)] = ids
            rows.given[place], rows.active[place] = start + len(ids), True
