"""Runs an environment for each episode, and turns its observations into tokens."""

import concurrent.futures
import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.agents.runner import AgentSession
from jaxrl.clients import Question, client_for
from jaxrl.clients import Reply as Said
from jaxrl.environments import make
from jaxrl.environments.guard import Guard
from jaxrl.episode import Call, Finish, Prompt, Source
from jaxrl.errors import JaxrlError, Unscorable
from jaxrl.model import Model
from jaxrl.problem import Problem
from jaxrl.runtime import hosts
from jaxrl.sampling.completion import Completion, Reply, TurnRules
from jaxrl.sampling.formats import Dialogue
from jaxrl.sampling.turn_limits import TurnLimits
from jaxrl.thoughts import after_channels

_MOST_REPLY_TOKENS = 512
SENDER = "The environment"
_ONE_AT_A_TIME = threading.Lock()


@dataclasses.dataclass(frozen=True)
class EnvironmentRunner(TurnLimits):
    """A run's `environment` piece, with the values that each instance of it is offered.

    Attributes:
        positions: If above 0, the first observation joins the prompt, in a context of this length.
        players: How many sides the policy plays, in training and in an evaluation.
    """

    spec: Mapping[str, Any]
    format: Dialogue
    models: Mapping[str, Any]
    instant: bool = False
    progress: float = 1.0
    evaluating: bool = False
    positions: int = 0
    players: tuple[int, int] = 1, 1

    @property
    def is_for_two(self) -> bool:
        return self.players[self.evaluating] == 2

    def rules_for(self, session: "Session") -> TurnRules:
        rules = self.turn_rules(lambda text: self.format.observation_ids(text, session.variables))
        return rules._replace(instant=self.instant)

    def attach(self, row: Completion, prompt: Prompt) -> None:
        """Gives a row an environment of its own. A new row then waits for its first observation."""
        if self.is_for_two:
            raise JaxrlError(
                "This method plays one side, and the game is for two. Use another, or give the "
                "environment an opponent in place of self-play."
            )
        session = row.responder = Session(self, prompt, row)
        if prompt.opening and session.variables is not None:
            raise JaxrlError(
                "This rollout.method begins completions for the policy, and in a chat the "
                "environment speaks first. Give text prompts with --config.data.chat=false, or use "
                "another method."
            )
        row.close = session.guard.close
        prompted = bool(self.positions and not prompt.opening)
        row.turn_rules = self.rules_for(session)._replace(prompted=prompted)
        if not (row.ids or row.finish is not None):
            row.expect(session.opening)


def offered(problem: Problem, models: Mapping[str, Any], guard: Guard | None = None) -> Any:
    """Returns the values that an environment's constructor may name, as for a trial run."""

    def client(name: str) -> Callable[[Question], str]:
        asked, local = client_for(name, models), isinstance(models.get(name), Model)

        def answer(question: Question) -> Any:
            if not local:
                return asked.ask([question], _MOST_REPLY_TOKENS)[0]
            with _ONE_AT_A_TIME:
                return asked.ask([question], _MOST_REPLY_TOKENS)[0]

        def ask(question: Question) -> str:
            reply = guard.untimed(lambda: answer(question)) if guard else answer(question)
            if not isinstance(reply, Said):
                raise reply
            return reply.text

        return ask

    given = str(problem.columns.get("seed", repr(problem.prompt)))
    seed = (
        int(given)
        if "seed" in problem.columns and given.isdecimal()
        else zlib.crc32(ascii(given).encode())
    )
    return dict(problem=problem, seed=seed, adviser=client, draw=0, progress=1.0, evaluating=False)


class Session:
    """One episode's environment, as the sampler's `Responder`. Only the row's host makes it."""

    def __init__(self, world: EnvironmentRunner, prompt: Prompt, row: Completion):
        self._world, self._prompt, self._budget = world, prompt, row.limit
        self.variables = world.format.variables(prompt.problem)
        self.guard = Guard(world.call_seconds, world.instant)
        self._offered = dict(draw=row.key[0], progress=world.progress, evaluating=world.evaluating)

    def open(self) -> str:
        """Makes the environment, and returns its first observation."""
        world, problem = self._world, self._prompt.problem

        def environment() -> Any:
            return make(world.spec, **offered(problem, world.models, self.guard) | self._offered)

        return world.truncate_reply(self.guard.open(environment))

    def opening(self) -> Reply:
        world = self._world
        try:
            observation = self.open()
        except Unscorable as fault:
            return Reply(finish=Finish.ERROR, fault=str(fault))
        # A completion that is begun for the policy has been through its first observation.
        if self._prompt.opening:
            return Reply([])
        encode = functools.partial(world.format.opening_ids, observation, self.variables)
        reply = world.encode_reply(SENDER, observation, encode)
        if reply.fault or not world.positions:
            return reply
        ids = [*map(int, self._prompt.ids), *reply.ids]
        if len(ids) + self._budget > world.positions:
            said = (
                f"a prompt and first observation of {len(ids):,} tokens leave no room for "
                f"rollout.max_new_tokens in the model's context of {world.positions:,}"
            )
            return Reply(finish=Finish.ERROR, fault=said)
        return Reply(ids, anew=True)

    def respond(self, completion: Completion) -> Callable[[], Reply]:
        world, turn = self._world, completion.spans[-1]
        spent = turn.turn >= world.turns or len(completion.calls) + 1 == world.calls
        place, stopped = (
            len(completion.ids) - len(turn.ids),
            turn.ids[-1] in world.tokenizer.stop_ids,
        )
        seconds = 0.0 if spent else world.seconds_left(completion)
        return functools.partial(self._reply, turn.text, place, stopped, seconds)

    def _reply(self, action: str, place: int, stopped: bool, seconds: float) -> Reply:
        world = self._world
        try:
            step, took = self.guard.step(after_channels(action))
        except Unscorable as fault:
            return Reply(finish=Finish.ERROR, fault=str(fault))
        observation = world.truncate_reply(step.observation)
        valid, digest = not step.info.get("invalid"), zlib.crc32(observation.encode())
        calls = [Call(valid, place, 0, took, step.reward, step.info, digest)]
        if step.terminated or step.truncated or took >= seconds:
            return Reply((), calls, Finish.STOPPED if step.terminated else Finish.UNFINISHED)
        encode = functools.partial(
            world.format.observation_ids, observation, self.variables, stopped
        )
        return world.encode_reply(SENDER, observation, encode, calls)

    def replay(self, row: Completion) -> bool:
        """Replays a restored row's actions, and returns whether the replies were the same."""
        actions = {span.turn: span.text for span in row.spans if span.source == Source.POLICY}
        first = self.opening()
        known = row.prompt if first.anew else row.opening
        if first.fault or list(first.ids) != list(known) or self.guard.outside:
            return False
        for turn, call in enumerate(row.calls):
            again = self._reply(actions[turn], call.position, True, float("inf"))
            if again.finish is not None or again.calls[0] != call:
                return False
        return True


def find_lost_rows(rows: Sequence[Completion], mesh: Any) -> list[int]:
    """Returns the positions of the restored rows whose environment or agent is not as it was."""

    def is_lost(row: Completion) -> bool:
        under_way = row.finish is None and not row.waiting and hosts.owns(row.number)
        session = row.responder
        return under_way and isinstance(session, Session | AgentSession) and not session.replay(row)

    with concurrent.futures.ThreadPoolExecutor(64) as threads:
        own = [number for number, gone in enumerate(threads.map(is_lost, rows)) if gone]
    return sorted(number for part in hosts.all_gather(mesh, own) for number in part)
