"""Self-play in an environment for two: each side of a game is a row, and waits for the other."""

import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import jax

from jaxrl.episode import Call, Episode, Finish, Prompt, Span
from jaxrl.errors import JaxrlError, Unscorable
from jaxrl.rollouts.sessions import SENDER, EnvironmentRunner, Session
from jaxrl.sampling.completion import Completion, Reply, release
from jaxrl.sampling.sampler import to_episode
from jaxrl.thoughts import after_channels

if TYPE_CHECKING:
    from jaxrl.rollouts.actor import Actor


@dataclasses.dataclass
class _Seat:
    """One side's `Responder`. `call` is its last move, with the rewards that have come since."""

    match: "Match"
    number: int
    reply: Future[Reply] = dataclasses.field(default_factory=Future)
    call: Call | None = None
    stopped: bool = True

    def respond(self, completion: Completion) -> Callable[[], Future[Reply]]:
        turn = completion.spans[-1]
        place = len(completion.ids) - len(turn.ids)
        return functools.partial(self.match.move, self, turn, place)


class Match:
    """One game between two rows. Only their host makes the environment."""

    def __init__(self, world: EnvironmentRunner, prompt: Prompt, rows: Sequence[Completion]):
        if prompt.opening:
            raise JaxrlError("A game for two cannot be begun for the policy. Use another method.")
        self._world, self._session = world, Session(world, prompt, rows[0])
        self._seats = [_Seat(self, number) for number in range(2)]
        self._lock, self._seconds = threading.RLock(), 0.0
        self._ending: tuple[Finish, str] | None = None
        game, (first, second) = rows[0].number // 2, (seat.reply for seat in self._seats)
        for row, seat in zip(rows, self._seats, strict=True):
            row.responder, row.number, row.close = seat, game, self._close
            row.turn_rules = world.rules_for(self._session)._replace(paired=True)
        rows[1].expect(lambda: second)
        rows[0].expect(functools.partial(self._open, first))

    def move(self, seat: _Seat, turn: Span, place: int) -> Future[Reply]:
        """Takes a side's turn. Its reply comes when it is to move again, or the game is over."""
        with self._lock:
            reply = seat.reply = Future()
            if self._ending:
                seat.call = None
                self._end(*self._ending)
                return reply
        seat.stopped = turn.ids[-1] in self._world.tokenizer.stop_ids
        try:
            self._step(seat, turn, place)
        except Unscorable as fault:
            self._end(Finish.ERROR, str(fault))
        return reply

    def _open(self, reply: Future[Reply]) -> Future[Reply]:
        try:
            self._show(self._session.open())
        except Unscorable as fault:
            self._end(Finish.ERROR, str(fault))
        return reply

    def _step(self, seat: _Seat, turn: Span, place: int) -> None:
        world, other = self._world, self._seats[1 - seat.number]
        step, took = self._session.guard.step(after_channels(turn.text))
        info, digest = dict(step.info), zlib.crc32(step.observation.encode())
        theirs = info.pop("other_reward", -step.reward)
        seat.call = Call(not info.get("invalid"), place, 0, took, step.reward, info, digest)
        if other.call:
            other.call = dataclasses.replace(other.call, reward=other.call.reward + theirs)
        self._seconds += took
        if step.terminated or step.truncated or self._seconds >= world.episode_seconds:
            self._end(Finish.STOPPED if step.terminated else Finish.UNFINISHED)
        elif turn.turn >= world.turns or turn.turn + 1 == world.calls:
            self._end(Finish.UNFINISHED)
        else:
            self._show(world.truncate_reply(step.observation))

    def _show(self, observation: str) -> None:
        """Gives an observation to the side that is to move."""
        world, variables = self._world, self._session.variables
        seat = self._session.guard.call(lambda game: self._seats[game.made.player])[0]

        def encode() -> Sequence[int]:
            if seat.call is None:
                return world.format.opening_ids(observation, variables)
            return world.format.observation_ids(observation, variables, seat.stopped)

        calls = [seat.call] if seat.call else []
        self._answer(seat, world.encode_reply(SENDER, observation, encode, calls))

    def _end(self, finish: Finish, fault: str = "") -> None:
        with self._lock:
            self._ending = self._ending or (finish, fault)
            for seat in self._seats:
                self._answer(seat, Reply((), [seat.call] if seat.call else [], finish, fault))

    def _answer(self, seat: _Seat, reply: Reply) -> None:
        with self._lock:
            if not seat.reply.done():
                seat.reply.set_result(reply)

    def _close(self) -> None:
        """A side that has run out of tokens leaves the other with no one to play."""
        with self._lock:
            self._end(Finish.UNFINISHED)
            self._session.guard.close()


def play_both_sides(
    actor: "Actor", prompts: Sequence[Prompt], key: jax.Array
) -> list[tuple[list[Episode], list[Episode]]]:
    """Plays a group of games of each prompt. Returns each prompt's episodes, side by side."""
    sampler, world = actor.sampler, actor.tools
    assert isinstance(world, EnvironmentRunner)
    doubled = [dataclasses.replace(p, copies=2 * (p.copies or actor.group)) for p in prompts]
    groups = sampler.start(doubled, key, 0, actor.decoding, None, actor.limit)
    try:
        for prompt, rows in zip(prompts, groups, strict=True):
            for pair in zip(rows[::2], rows[1::2], strict=True):
                Match(world, prompt, pair)
        if groups:
            sampler.advance(sampler.load(actor.params, actor.version), actor.turn_decoding, groups)
    finally:
        release(groups)
    played = [[to_episode(prompts[n], n, row) for row in rows] for n, rows in enumerate(groups)]
    return [(episodes[::2], episodes[1::2]) for episodes in played]
