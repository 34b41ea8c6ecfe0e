"""Environments as a user would write them, and a way to play one without a model."""

import asyncio
import os
import threading
import time

from grading import bytes_tokenizer
from helpers import tiny_config

import jaxrl
from jaxrl.config.schema import resolve
from jaxrl.config.tools import build_tools
from jaxrl.episode import Prompt
from jaxrl.sampling.completion import Completion, release
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import to_episode
from jaxrl.sampling.turns import Turns

OPEN, RELEASE = set(), threading.Event()


class Tally:
    """Adds up what it hears, so each reply depends on every earlier action."""

    def __init__(self, *, turns=3, jitter=0.0, outside=False, drifts=False):
        self.turns, self.jitter, self.outside, self.drifts = turns, jitter, outside, drifts

    def reset(self, seed):
        OPEN.add(self)
        self.total, self.left, self.thread = seed % 7, self.turns, threading.get_ident()
        return f"{self.total}:", {}

    def step(self, action):
        assert self.thread == threading.get_ident()
        time.sleep(self.jitter * os.urandom(1)[0] / 255)
        self.total, self.left = self.total + sum(action.encode()), self.left - 1
        shown = os.urandom(2).hex() if self.drifts else self.total % 100
        return f"<{shown}>", self.total % 2, not self.left, False, {"total": self.total}

    def close(self):
        OPEN.discard(self)


class Faulty(Tally):
    """Goes wrong in the way that the problem names."""

    def __init__(self, problem):
        super().__init__(turns=2)
        self.kind = problem.columns.get("kind")

    def reset(self, seed):
        first = super().reset(seed)
        return 1 / 0 if self.kind == "reset" else first

    def step(self, action):
        match self.kind:
            case "raises":
                raise KeyError("lost")
            case "exits":
                raise SystemExit(1)
            case "hangs":
                RELEASE.wait(60)
            case "floods":
                return "x" * 2_000_000, 0, False
            case "nan":
                return "", float("nan"), False
            case "shape":
                return "only text"
        return super().step(action)


class Sleepy:
    async def reset(self):
        OPEN.add(self)
        return "Go."

    async def step(self, action):
        await asyncio.sleep(60 if action == "hang" else 0)
        return action.upper(), 1.0, action == "end"

    async def close(self):
        OPEN.discard(self)


class Pile:
    """Two sides take one or two of seven stones, and whoever takes the last wins."""

    players = 2

    def __init__(self, *, fails=False):
        self.left, self.player, self.fails = 7, 0, fails

    @staticmethod
    def taken(action):
        return 1 + sum(action.encode()) % 2

    def reset(self):
        return "7"

    def step(self, action):
        assert not (self.fails and self.player)
        self.left, self.player = self.left - self.taken(action), 1 - self.player
        return str(self.left), self.left <= 0, self.left <= 0


def play(environment, actions, problem=None, models=None, tokenizer=None, budget=4000, **tools):
    """The episode in which the policy says these things, or with None, what the expert does."""
    tokenizer, problem = tokenizer or bytes_tokenizer(), problem or jaxrl.Problem(">")
    config = resolve(tiny_config(environment=environment, tools=tools))
    world = build_tools(config, tokenizer, problem, models or {})
    prompt = Prompt(problem, world.format.prompt_ids(problem), 0)
    decoding = Decoding(budget, stop_ids=tokenizer.stop_ids, stop_strings=world.format.stop_strings)
    turns, row = Turns(tokenizer, decoding, None), Completion(prompt.ids, [1, 0])
    world.attach(row, prompt)
    turns.settle([row])
    script = iter(actions) if actions is not None else None
    while row.finish is None:
        expert = lambda: row.responder.guard.call(lambda made: made.expert())[0]  # noqa: E731
        ids = [*tokenizer.encode(next(script) if script else expert()), tokenizer.stop_ids[0]]
        turns.extend(row, ids, [0.0] * len(ids), 0)
        turns.settle([row])
    release([[row]])
    return to_episode(prompt, 0, row)


def heard(episode):
    return [span.text for span in episode.spans if span.source.name == "ENV"]
