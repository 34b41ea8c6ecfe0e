"""The HTTP server. It listens on loopback, and only while some episode holds a key."""

import asyncio
import contextlib
import dataclasses
import json
import resource
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from aiohttp import web

from jaxrl.agents.protocol import MODEL, Answer, ApiError, ChatRequest, read_request

MAX_REQUEST_BYTES = 8 * 2**20
# Every episode of a step connects at once.
_BACKLOG = 4096
# Enough for the answers that are ready to be written.
_CLOSING_SECONDS = 0.5

Ask = Callable[[ChatRequest], Future[Answer]]


@dataclasses.dataclass
class _Caller:
    """An episode. `unsent` has, by their bodies, the requests whose answers it has not yet had."""

    ask: Ask
    unsent: dict[bytes, tuple[web.Request, Future[Answer]]] = dataclasses.field(
        default_factory=dict
    )


class Endpoint:
    """Passes each request to the episode whose key it bears."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers: dict[str, _Caller] = {}
        self._serving = contextlib.ExitStack()
        self._url = ""

    def admit(self, ask: Ask) -> tuple[str, str]:
        """Returns the base URL, and a new key whose requests go to `ask`."""
        key = f"sk-{secrets.token_urlsafe(24)}"
        with self._lock:
            if not self._callers:
                self._start()
            self._callers[key] = _Caller(ask)
            return self._url, key

    def revoke(self, key: str) -> None:
        with self._lock:
            if self._callers.pop(key, None) and not self._callers:
                self._serving.close()

    def _start(self) -> None:
        """Serves from a loop of its own, which no agent can block."""
        # An episode holds both ends of a connection, and the usual limit is 1,024 files.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSING_SECONDS)
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="jaxrl-endpoint", daemon=True)
        thread.start()

        async def listen() -> None:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=_BACKLOG).start()

        def stop() -> None:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

        asyncio.run_coroutine_threadsafe(listen(), loop).result()
        self._serving.callback(stop)
        self._url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def _handle(self, http: web.Request) -> web.Response:
        try:
            key = http.headers.get("Authorization", "").removeprefix("Bearer ")
            if (caller := self._callers.get(key)) is None:
                said = "This key is no open episode's. Use the api_key that the agent was given."
                raise ApiError(said, "invalid_api_key", status=401)
            if (http.method, http.path) == ("POST", "/v1/chat/completions"):
                return await _complete(caller, http)
            if (http.method, http.path) == ("GET", "/v1/models"):
                model = dict(id=MODEL, object="model", created=0, owned_by="jaxrl")
                return web.json_response(dict(object="list", data=[model]))
            said = (
                "The policy answers only POST /v1/chat/completions. With the Agents SDK, use "
                "OpenAIChatCompletionsModel."
            )
            raise ApiError(said, "unknown_url", status=404)
        except ApiError as error:
            return web.json_response(error.body, status=error.status)


async def _complete(caller: _Caller, http: web.Request) -> web.Response:
    try:
        body = await http.read()
    except web.HTTPRequestEntityTooLarge:
        said = f"A request may have {MAX_REQUEST_BYTES >> 20} MiB at most. Send less."
        raise ApiError(said, "request_too_large", status=413) from None
    request = read_request(body)
    # A client that timed out asks again. A second turn would train on a first that it never saw.
    earlier, pending = caller.unsent.get(body, (None, None))
    if not (earlier is not None and pending and _has_left(earlier)):
        pending = caller.ask(request)
    caller.unsent[body] = http, pending
    answer = await asyncio.shield(asyncio.wrap_future(pending))
    if not _has_left(http):
        caller.unsent.pop(body, None)
    if not request.stream:
        return web.json_response(answer.whole(request))
    events: list[Any] = [*map(json.dumps, answer.chunks(request)), "[DONE]"]
    text = "".join(f"data: {event}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


def _has_left(http: web.Request) -> bool:
    return http.transport is None or http.transport.is_closing()
