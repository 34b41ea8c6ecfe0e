"""Where each turn of a row ends, and how a reply enters its context."""

import bisect
import collections
import concurrent.futures
import dataclasses
from collections.abc import Sequence

from jax.sharding import Mesh

from jaxrl import media
from jaxrl.episode import Finish, Source, Span
from jaxrl.models.template import common_prefix_length
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.runtime import hosts
from jaxrl.sampling.completion import Completion, Reply
from jaxrl.sampling.decode import Decoding

# With several hosts, each waits for its own replies only this long before asking the others.
_POLL_SECONDS = 0.02
# A lone host only has to see whether it was asked to stop.
_ALONE_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Turns:
    """Ends turns, and adds replies when they arrive. Every host comes to the same result.

    It counts the sampled tokens in `drawn`, under its tokenizer.
    """

    tokenizer: Tokenizer
    decoding: Decoding
    mesh: Mesh
    drawn: collections.Counter[Tokenizer] = dataclasses.field(default_factory=collections.Counter)

    def budget(self, row: Completion) -> int:
        return min(row.limit or self.decoding.max_new_tokens, self.decoding.max_new_tokens)

    def extend(self, row: Completion, ids: list[int], logp: list[float], version: int) -> None:
        """Adds sampled tokens, and ends the turn if they do."""
        if most := row.turn_rules.turn_tokens:
            ids = ids[: most - len(row.logp)]
        before = len(row.ids)
        row.ids += ids
        row.logp += logp[: len(ids)]
        row.versions += [version] * len(ids)
        start = len(row.ids) - len(row.logp)
        stops = (*self.decoding.stop_strings, *row.turn_rules.stop_strings)
        if count := self._stop_string_at(row.ids[start:], len(ids), stops):
            # Keeps the whole token that completes the string.
            del row.ids[start + count :], row.logp[count:], row.versions[count:]
        row.forget_routes()
        self.drawn[self.tokenizer] += len(row.ids) - before
        at_stop_id, cut = row.ids[-1] in self.decoding.stop_ids, len(row.logp) == most
        if not (count or at_stop_id or cut or len(row.ids) >= self.budget(row)):
            return
        turn = row.ids[start:]
        text = self.tokenizer.decode_piece(turn[:-1] if at_stop_id else turn)
        span = Span(
            Source.POLICY, turn, row.logp, row.turn, text, row.versions, None, None, row.context
        )
        row.spans.append(dataclasses.replace(span, latents=row.latents[: len(turn)] or None))
        row.logp, row.versions, row.latents = [], [], []
        if (held := row.held) is not None:
            row.held = None
            row.begin_context(turn)
            self._append(row, held, row.turn - 1)
        elif not (count or at_stop_id or cut):
            row.end(Finish.TRUNCATED)
        elif isinstance(
            work := row.responder.respond(row) if row.responder else Finish.STOPPED, Finish
        ):
            row.end(work if count or at_stop_id else Finish.TRUNCATED)
        else:
            row.expect(work)

    def collect_replies(self, waiting: Sequence[Completion], block: bool) -> None:
        """Adds the replies that have arrived. If `block`, first waits a while for one."""
        ours = {row.reply: place for place, row in enumerate(waiting) if row.reply}
        seconds = 0 if not block else _POLL_SECONDS if hosts.is_multi_host() else _ALONE_SECONDS
        arrived, _ = concurrent.futures.wait(ours, seconds, "FIRST_COMPLETED")
        replies = [(ours[future], future.result()) for future in arrived]
        files = {at: media.stored(r.ids) for at, r in replies if hosts.is_multi_host()}
        plain = [(at, files.get(at, {}), reply.to_json()) for at, reply in replies]
        for part in hosts.all_gather(self.mesh, plain):
            for place, sent, stored in part:
                shown = media.restore(sent) or [run.item for run in media.runs(stored["ids"])]
                waiting[place].shown += shown
                self._add_reply(waiting[place], Reply.from_json(stored))

    def settle(self, rows: Sequence[Completion]) -> None:
        """Waits for every pending reply to these rows."""
        concurrent.futures.wait([row.reply for row in rows if row.reply])
        while waiting := [row for row in rows if row.waiting]:
            self.collect_replies(waiting, block=True)

    def _add_reply(self, row: Completion, reply: Reply) -> None:
        row.waiting, row.reply, row.fault = False, None, reply.fault
        row.calls += reply.calls
        row.turn_rules, row.result = reply.rules or row.turn_rules, reply.result
        if reply.finish is not None:
            row.end(Finish(reply.finish))
        elif reply.anew:
            self._rewrite(row, list(reply.ids))
        elif not row.spans:
            row.opening = list(reply.ids)
            self._append(row, row.opening, 0)
        else:
            row.turn += 1
            self._append(row, self._make_room_for(row, list(reply.ids)), row.turn - 1)

    def _rewrite(self, row: Completion, ids: list[int]) -> None:
        """Begins a context of these ids. The prompt becomes what all of the contexts begin with."""
        if not row.spans:
            row.prompt = ids
            return
        if (shared := common_prefix_length(row.prompt, ids)) < len(row.prompt):
            row.shorten_prompt(shared, self.tokenizer.decode_piece(row.prompt[shared:]))
        row.turn += 1
        row.begin_context(ids[shared:], self.tokenizer.decode_piece(ids[shared:]))

    def _append(self, row: Completion, ids: list[int], turn: int) -> None:
        if len(row.ids) + len(ids) >= self.budget(row):
            row.end(Finish.TRUNCATED)
        elif ids:
            text = self.tokenizer.decode_piece(ids)
            row.spans.append(Span(Source.ENV, ids, None, turn, text, context=row.context))
            row.ids += ids

    def _make_room_for(self, row: Completion, reply: list[int]) -> list[int]:
        """Returns the ids to append, after trimming or summarizing a nearly full context."""
        rules, budget = row.turn_rules, self.budget(row)
        turn, request = rules.turn_tokens or budget // 4, list(rules.summary_request)
        needed = len(reply) + turn + (len(request) + turn) * bool(request)
        if len(row.ids) + needed <= budget or row.context + 1 >= rules.contexts:
            return reply
        if request and len(row.ids) + len(request) < budget:
            row.held = reply
            return request
        row.begin_context(row.recent(budget // 2 - len(row.opening) - len(reply)))
        return reply

    def _stop_string_at(self, turn: list[int], new: int, stops: Sequence[str]) -> int:
        """Returns the length of the turn's shortest prefix that holds a stop string, or 0."""
        if not stops:
            return 0
        # Only the end can hold a new one. A token has at least one byte.
        start = max(len(turn) - new - max(len(stop.encode()) for stop in stops) - 4, 0)

        def has_stop(count: int) -> bool:
            text = self.tokenizer.decode_piece(turn[start:count])
            return any(stop in text for stop in stops)

        if not has_stop(len(turn)):
            return 0
        return bisect.bisect_left(range(len(turn)), True, len(turn) - new + 1, key=has_stop)
