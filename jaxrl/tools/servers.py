"""The tools of an MCP server, through the official SDK."""

import asyncio
import base64
import contextlib
import functools
import json
import re
import shlex
import sys
from collections.abc import AsyncIterator, Mapping
from typing import Any

from jaxrl import media
from jaxrl.errors import JaxrlError, Unscorable
from jaxrl.media.items import KINDS
from jaxrl.runtime import services
from jaxrl.runtime.credentials import expand_variables, redact_values, request_to
from jaxrl.tools import background
from jaxrl.tools.functions import FLOOD, Outcome, Tool
from jaxrl.tools.replies import holding
from jaxrl.tools.schemas import schema_of
from jaxrl.tools.stopwatch import queueing

_START_SECONDS = 60.0
_PROBE_SECONDS = 5.0
# A closed connection, a time-out, a lost session and an unreadable message.
_TRANSPORT_CODES = (-32000, -32001, -32600, -32700)
# The SDK's client reports an HTTP error so, under the code of a tool's own exception.
_HTTP_ERROR = "Server returned an error response"


def server_tools(address: str, senses: str = "") -> list[Tool]:
    """Returns an MCP server's tools. `address` is a URL, or a command that serves over stdio.

    No shell reads the command. Either may name environment variables as `${NAME}`, and a command
    may begin with `NAME=value`. Replies hold the media of the kind `senses`, and name any other.
    """
    try:
        import mcp  # noqa: F401
    except ImportError as error:
        raise JaxrlError("For tools.mcp, install the `mcp` extra, or `mcp`.") from error
    expand_variables(address)  # A variable that is not set is named as the cause.
    server = _server(address)
    try:
        listed = background.submit(server.listed()).result()
    except Exception as error:
        raise JaxrlError(
            f"The MCP server '{address}' did not list its tools ({_cause(error, address)}). Give "
            "tools.mcp a command that serves over stdio, or a URL."
        ) from None  # The library's own message may hold a key.
    if not listed:
        raise JaxrlError(f"The MCP server '{address}' has no tools. Name another in tools.mcp.")
    return [
        Tool(
            tool.name,
            schema_of(tool.name, tool.description or "", tool.input_schema),
            functools.partial(server.run, tool.name, senses),
        )
        for tool in listed
    ]


def _cause(error: BaseException, address: str) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return redact_values(f"{type(error).__name__}: {error}", address).removesuffix(": ")[:200]


def _is_the_tools_own(error: Exception) -> bool:
    import mcp

    answered = isinstance(error, mcp.MCPError) and error.code not in _TRANSPORT_CODES
    return answered and str(error) != _HTTP_ERROR


@contextlib.asynccontextmanager
async def _transport(address: str) -> AsyncIterator[Any]:
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    if address.startswith(("http://", "https://")):
        url, headers = request_to(address)
        # Each call has a time limit of its own.
        async with httpx2.AsyncClient(headers=headers, timeout=None) as client:
            yield streamable_http_client(url, http_client=client)
        return
    words, variables = shlex.split(address), {}
    while assigned := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL):
        variables[assigned[1]], words = expand_variables(assigned[2]), words[1:]
    command, *arguments = map(expand_variables, words)
    program = mcp.StdioServerParameters(command=command, args=arguments, env=variables)
    # A notebook's sys.stderr is no file that a process could write to.
    yield mcp.stdio_client(program, sys.__stderr__ or sys.stderr)


def _reply_of(result: Any, senses: str) -> str:
    """Returns a tool's result as one text, which holds its images and sounds."""
    parts = [_content_of(part, senses) for part in result.content]
    if not parts:
        return json.dumps(result.structured_content)
    lines = [x for part in parts for x in ("\n", part)][1:]
    return media.as_text(lines) or "".join(map(str, lines))


def _content_of(part: Any, senses: str) -> str | media.Media:
    """Returns what a reply's part or embedded resource holds, or else its kind and address."""
    content = getattr(part, "resource", part)
    if hasattr(content, "text"):
        return content.text
    kind = (getattr(content, "mime_type", None) or "").partition("/")[0]
    data = getattr(content, "data", None) or getattr(content, "blob", None)
    if data and senses and kind == senses:
        # A file that cannot be read, such as an SVG, is named like any other.
        with contextlib.suppress(JaxrlError, ValueError):
            return KINDS[kind](base64.b64decode(data))
    return f"[{part.type}: {content.uri}]" if hasattr(content, "uri") else f"[{part.type}]"


class _Connection:
    """A task that holds the SDK's client, which one task must both enter and leave."""

    def __init__(self, address: str):
        self.client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(address))

    async def _hold(self, address: str) -> None:
        import mcp

        try:
            async with (
                asyncio.timeout(_START_SECONDS) as limit,
                _transport(address) as transport,
                mcp.Client(transport) as client,
            ):
                limit.reschedule(None)
                self.client.set_result(client)
                await self.over.wait()
        except Exception as error:
            if not self.client.done():
                self.client.set_exception(error)
        finally:
            self.over.set()


class _Server:
    """An MCP server that all episodes share. It is restarted if it dies or stops answering."""

    def __init__(self, address: str):
        self._address = address
        self._connection: _Connection | None = None

    def _connected(self) -> _Connection:
        if self._connection is None or self._connection.over.is_set():
            self._connection = _Connection(self._address)
            services.close_with_run(self.close)
        return self._connection

    async def listed(self) -> list[Any]:
        client, tools, cursor = await self._connected().client, [], None
        async with asyncio.timeout(_START_SECONDS):
            while True:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools

    def run(self, name: str, senses: str, arguments: Mapping[str, Any], seconds: float) -> Outcome:
        try:
            result = background.submit(self._call(name, dict(arguments), seconds)).result()
        except Exception as error:
            cause = _cause(error, self._address)
            raise Unscorable(f"the MCP server gave no answer ({cause})") from None
        # Files are decoded here, so that the shared event loop does not wait for that.
        failed = isinstance(result, str)
        ok, text = (False, result) if failed else (not result.is_error, _reply_of(result, senses))
        if len(text) > FLOOD:
            raise Unscorable(f"the MCP server sent {len(text):,} characters")
        if ok:
            return True, text
        return False, holding(redact_values(text, self._address))

    async def _call(self, name: str, arguments: dict[str, Any], seconds: float) -> Any:
        """Returns the SDK's result, or the text of an error of the tool's own."""
        with queueing():
            client = await (connection := self._connected()).client
        try:
            async with asyncio.timeout(seconds):
                return await client.call_tool(name, arguments)
        except Exception as error:
            if _is_the_tools_own(error):
                return f"Error: {error}"
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await client.list_tools(cache_mode="bypass")
            except Exception:
                connection.over.set()
            raise error

    def close(self) -> None:
        async def leave() -> None:
            if connection := self._connection:
                connection.over.set()
                await connection.task

        with contextlib.suppress(Exception):
            background.submit(leave()).result(_PROBE_SECONDS)


_server = functools.cache(_Server)
