"""An OpenEnv server. Each episode is a session of its own, over a WebSocket."""

import contextlib
import functools
import json
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.environments.base import Step
from jaxrl.errors import JaxrlError, unknown
from jaxrl.runtime import services
from jaxrl.runtime.credentials import redact_values, request_to
from jaxrl.thoughts import after_thoughts
from jaxrl.tools import background

_SCHEMA_SECONDS = 30.0
# Every action and observation has these, and they say nothing to a player.
_BOOKKEEPING = ("metadata", "reward", "done")
_NUMBERS = {"integer": (r"-?[0-9]{1,15}", int), "number": (r"-?[0-9]{1,15}(?:\.[0-9]+)?", float)}


class OpenEnv:
    """Plays on the OpenEnv server at `url`. `arguments` go to each reset, beside the seed.

    If an action has one field, the turn is its value. Otherwise the turn is a JSON object. The
    policy sees the observation's `fields`, or all of them.
    """

    opens_prompt = outside = True

    def __init__(
        self,
        *,
        url: str = "",
        arguments: Any = None,
        instruction: str = "",
        fields: Sequence[str] = (),
    ):
        if not url.startswith(("http://", "https://")):
            raise JaxrlError("Give the server's address, as --config.environment.url=http://...")
        self._url, self._arguments = url, dict(arguments or {})
        schemas = _schemas(url)
        self._fields = fields.split(",") if isinstance(fields, str) else list(fields)
        for name in set(self._fields) - (known := _own_fields(schemas["observation"])).keys():
            raise unknown("field in environment.fields", name, known)
        fillable = _own_fields(action := schemas["action"])
        needed = action.get("required") or list(fillable)
        kind = fillable[needed[0]].get("type") if len(needed) == 1 else None
        self._single = (needed[0], kind) if kind in ("string", *_NUMBERS) else None
        schema = {k: action[k] for k in ("required", "$defs") if k in action}
        schema["properties"] = fillable
        as_json = f"Act with a JSON object of this schema: {json.dumps(schema)}\n"
        self.instruction = instruction or ("" if self._single else as_json)
        self._open = contextlib.AsyncExitStack()

    async def reset(self, seed: int) -> str:
        import aiohttp

        address, headers = _address(self._url, "ws")
        try:
            http = await self._open.enter_async_context(aiohttp.ClientSession(headers=headers))
            self._socket = await self._open.enter_async_context(http.ws_connect(address))
        except aiohttp.ClientError as error:
            raise JaxrlError(f"its server cannot be reached ({_cause(error)})") from None
        return self._outcome(await self._send("reset", {"seed": seed} | self._arguments))[0]

    async def step(self, action: str) -> Step:
        if (fields := self._action(after_thoughts(action).strip())) is None:
            wanted = "a number" if self._single else "a JSON object"
            return Step(f"That is no action. Give {wanted}.", info={"invalid": True})
        answer = await self._send("step", fields)
        if answer.get("code") == "VALIDATION_ERROR":
            faults = (f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in answer["errors"])
            return Step(f"That is no action. {'; '.join(faults)}.", info={"invalid": True})
        return self._outcome(answer)

    async def close(self) -> None:
        async with self._open:
            if hasattr(self, "_socket") and not self._socket.closed:
                # The server hangs up once the session's place is free for the next episode.
                await self._socket.send_json({"type": "close"})
                await self._socket.receive()

    def _action(self, turn: str) -> Any:
        if not self._single:
            with contextlib.suppress(ValueError, RecursionError):
                found = json.JSONDecoder().raw_decode(turn, turn.index("{"))[0]
                # Python's JSON has NaN and halves of characters, which the server's has not.
                json.dumps(found, allow_nan=False, ensure_ascii=False).encode()
                return found
            return None
        name, kind = self._single
        if kind == "string":
            return {name: turn}
        pattern, number = _NUMBERS[kind]
        return {name: number(found[-1])} if (found := re.findall(pattern, turn)) else None

    async def _send(self, kind: str, data: Mapping[str, Any]) -> Any:
        import aiohttp

        # A server that is full says so and hangs up, perhaps before this is sent.
        with contextlib.suppress(ConnectionError):
            await self._socket.send_json({"type": kind, "data": data})
        message = await self._socket.receive()
        if message.type != aiohttp.WSMsgType.TEXT:
            raise JaxrlError("its server hung up")
        return message.json()["data"]

    def _outcome(self, answer: Mapping[str, Any]) -> Step:
        if answer.get("code") == "CAPACITY_REACHED":
            raise JaxrlError(
                f"its server takes {answer.get('max_sessions')} session(s) at once. Start it with "
                "a max_concurrent_envs of at least the episodes in a step or an evaluation"
            )
        if "observation" not in answer:
            raise JaxrlError(f"its server said: {redact_values(answer['message'], self._url)}")
        seen = answer["observation"]
        names = self._fields or [name for name in seen if name not in _BOOKKEEPING]
        shown = {name: seen.get(name) for name in names}
        texts = {k: x if isinstance(x, str) else json.dumps(x) for k, x in shown.items()}
        lines = texts.values() if len(texts) == 1 else (f"{k}: {x}" for k, x in texts.items())
        info = seen.get("metadata") or {}
        return Step("\n".join(lines), answer.get("reward") or 0.0, answer["done"], info=info)


def _own_fields(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {k: x for k, x in schema.get("properties", {}).items() if k not in _BOOKKEEPING}


def _address(url: str, path: str) -> tuple[str, dict[str, str]]:
    address, headers = request_to(url)
    parts = urllib.parse.urlsplit(address)
    return parts._replace(path=f"{parts.path.rstrip('/')}/{path}").geturl(), headers


def _cause(error: Exception) -> str:
    """The library's own message has the URL, which may hold a key."""
    status = getattr(error, "status", 200)
    return type(error).__name__ if status == 200 else f"HTTP {status}"


@functools.cache
def _schemas(url: str) -> Any:
    """Returns the JSON schemas of the server's actions and observations."""
    import aiohttp

    address, headers = _address(url, "schema")

    async def fetch() -> Any:
        limit = aiohttp.ClientTimeout(_SCHEMA_SECONDS)
        request = aiohttp.request("GET", address, headers=headers, timeout=limit)
        async with request as response:
            response.raise_for_status()
            found = await response.json()
            return {name: found[name] for name in ("action", "observation")}

    services.close_with_run(_schemas.cache_clear)
    try:
        return background.submit(fetch()).result()
    except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError) as error:
        raise JaxrlError(
            f"No OpenEnv server answers at {url} ({_cause(error)}). Start one, or correct "
            "environment.url."
        ) from None
