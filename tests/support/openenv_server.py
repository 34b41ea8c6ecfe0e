"""Environments behind OpenEnv's own server: `python openenv_server.py PORT`."""

import contextlib
import sys

import fastapi
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Say(Action):
    message: str


class Guess(Action):
    number: int


class Move(Action):
    row: int
    column: int


class Heard(Observation):
    text: str
    turns_left: int = 0


class Echo(Environment):
    """Repeats two actions, and pays for their letters."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, turns=2):
        self.left = turns
        return Heard(text=f"Game {seed % 10}", turns_left=turns)

    def step(self, action):
        text = " ".join(map(str, action.model_dump(exclude={"metadata"}).values()))
        if text == "crash":
            raise RuntimeError("out of order")
        self.left -= 1
        reward = sum(x.isascii() and x.isalpha() for x in text) / 4
        return Heard(text=text, turns_left=self.left, reward=reward, done=not self.left)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    served = dict(say=(Say, 64), guess=(Guess, 1), move=(Move, 1))
    apps = {
        name: create_fastapi_app(Echo, action, Heard, max_concurrent_envs=most)
        for name, (action, most) in served.items()
    }
    app = fastapi.FastAPI()
    for name, own in apps.items():
        app.mount(f"/{name}", own)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
