"""TextArena's games, for one player or two."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl.environments.base import ClientFactory, Step
from jaxrl.errors import JaxrlError, unknown
from jaxrl.models.conversation import assistant, user
from jaxrl.thoughts import after_thoughts
from jaxrl.tools.stopwatch import queueing

_GENERATORS = threading.Lock()


class TextArena:
    """Plays TextArena's game `id`. In a game for two, the policy plays both sides.

    `opponent` names an entry of `models`. It takes one side in evaluations, and also in training if
    `self_play` is false. `arguments` go to `textarena.make`.
    """

    opens_prompt = instant = True

    def __init__(
        self,
        seed: int,
        adviser: ClientFactory,
        evaluating: bool,
        *,
        id: str = "",
        arguments: Any = None,
        instruction: str = "",
        opponent: str = "",
        self_play: bool = True,
    ):
        try:
            import textarena
        except ImportError as error:
            raise JaxrlError("For this environment, install the `textarena` extra.") from error
        if id not in (games := textarena.envs.registration.ENV_REGISTRY):
            raise unknown("TextArena game in environment.id", id, games)
        self.instruction, self._kinds = instruction, textarena.ObservationType
        own = random.Random(seed), np.random.RandomState(seed % 2**32)
        self._states: Any = own[0].getstate(), own[1].get_state()
        with self._own_generators():
            self._game = self._core = textarena.make(id, **dict(arguments or {}))
            # Its observation wrappers repeat the whole history, which the context holds already.
            while isinstance(self._core, textarena.Wrapper):
                self._core = self._core.env
            seats = self._begin(id, seed)
        if seats == 1 and opponent:
            raise JaxrlError(f"{id} is for one player. Take environment.opponent out.")
        if seats == 2 and not (self_play or opponent):
            raise JaxrlError(f"Without self-play, {id} needs --config.environment.opponent=NAME.")
        self._ask = adviser(opponent) if opponent else None
        self.players = 1 if opponent and (evaluating or not self_play) else seats
        self._rival = 1 - seed % 2 if self.players < seats else None
        self._rivals_chat: list[dict[str, Any]] = []
        self._done = False

    @property
    def player(self) -> int:
        return int(self._core.state.current_player_id)

    def reset(self) -> str:
        self._let_rival_play()
        if self._done:
            raise JaxrlError("the opponent ended the game before the policy's first move")
        return self._observe()

    def step(self, action: str) -> Step:
        seat, state = self.player, self._core.state
        errors = getattr(state, "error_count", 0)
        self._move(action)
        invalid = getattr(state, "error_count", 0) > errors or state.game_info[seat]["invalid_move"]
        self._let_rival_play()
        if not self._done:
            return Step(self._observe(), info={"invalid": invalid})
        rewards = self._game.close()[0] or {}
        other = {"other_reward": rewards.get(1 - seat, 0)} if self.players > 1 else {}
        return Step("", rewards.get(seat, 0), True, info={"invalid": invalid} | other)

    def _begin(self, id: str, seed: int) -> int:
        """Starts the game, and returns its number of players, which is in no registry."""
        refusal = "it has more"
        for seats in (2, 1):
            try:
                self._game.reset(num_players=seats, seed=seed)
                # Some games ignore the number that they are given.
                if (count := self._core.state.num_players) <= 2:
                    return int(count)
            except (AssertionError, ValueError) as error:
                refusal = str(error)
        raise JaxrlError(f"{id} starts with neither one player nor two: {refusal}")

    def _move(self, action: str) -> None:
        with self._own_generators():
            self._done = self._game.step(after_thoughts(action).strip())[0]

    def _observe(self) -> str:
        """Returns what the player to move has been told since its last move."""
        with self._own_generators():
            seat, messages = self._core.get_observation()
        names, lines = self._core.state.role_mapping, []
        for sender, text, kind in messages:
            if not (sender == seat and kind == self._kinds.PLAYER_ACTION):
                lines.append(f"{names.get(sender, sender)}: {text}" if sender in (0, 1) else text)
        return "\n".join(lines)

    def _let_rival_play(self) -> None:
        while self._ask and not self._done and self.player == self._rival:
            self._rivals_chat.append(user(self._observe()))
            self._rivals_chat.append(assistant(move := self._ask(list(self._rivals_chat))))
            self._move(move)

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        """Lends this game the global generators, which all games seed and draw from."""
        with queueing():
            _GENERATORS.acquire()
        before: Any = random.getstate(), np.random.get_state()
        try:
            random.setstate(self._states[0])
            np.random.set_state(self._states[1])
            yield
        finally:
            self._states = random.getstate(), np.random.get_state()
            random.setstate(before[0])
            np.random.set_state(before[1])
            _GENERATORS.release()
