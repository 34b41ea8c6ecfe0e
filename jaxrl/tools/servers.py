"""The tools of an MCP server, through the official SDK."""

import asyncio
import atexit
import contextlib
import functools
import json
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from jaxrl.errors import JaxrlError, Unscorable
from jaxrl.tools import background
from jaxrl.tools.functions import FLOOD, Outcome, Tool, schema_of

_START_SECONDS = 60.0
_PROBE_SECONDS = 5.0
_INVALID_PARAMS = -32602


def server_tools(address: str) -> list[Tool]:
    """`address` is a URL, or a command that serves over stdio. No shell reads the command."""
    try:
        import mcp  # noqa: F401
    except ImportError as error:
        raise JaxrlError("For tools.mcp, install the `mcp` extra, or `mcp`.") from error
    server = _server(address)
    try:
        listed = background.started(server.listed()).result()
    except Exception as error:
        raise JaxrlError(
            f"The MCP server '{address}' did not list its tools ({_cause(error)}). Give tools.mcp "
            "a command that serves over stdio, or a URL."
        ) from error
    if not listed:
        raise JaxrlError(f"The MCP server '{address}' has no tools. Name another in tools.mcp.")
    return [
        Tool(
            tool.name,
            schema_of(tool.name, tool.description or "", tool.input_schema),
            functools.partial(server.run, tool.name),
        )
        for tool in listed
    ]


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:200]


def _text_of(part: Any) -> str:
    """Its text, which an embedded resource holds a level down, or else its kind and any address."""
    content = getattr(part, "resource", part)
    if hasattr(content, "text"):
        return content.text
    return f"[{part.type}: {content.uri}]" if hasattr(content, "uri") else f"[{part.type}]"


class _Connection:
    """The SDK's client must be entered and left by one task."""

    def __init__(self, address: str):
        self.client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(address))

    async def _hold(self, address: str) -> None:
        import mcp

        try:
            target: Any = address
            if not address.startswith(("http://", "https://")):
                command, *words = shlex.split(address)
                program = mcp.StdioServerParameters(command=command, args=words)
                # A notebook's sys.stderr is no file that a process could write to.
                target = mcp.stdio_client(program, sys.__stderr__ or sys.stderr)
            async with asyncio.timeout(_START_SECONDS) as limit, mcp.Client(target) as client:
                limit.reschedule(None)
                self.client.set_result(client)
                await self.over.wait()
        except Exception as error:
            if not self.client.done():
                self.client.set_exception(error)
        finally:
            self.over.set()


class _Server:
    """Shared by all episodes. One that has died or no longer answers is started again."""

    def __init__(self, address: str):
        self._address = address
        self._connection: _Connection | None = None
        atexit.register(self.close)

    def _connected(self) -> _Connection:
        if self._connection is None or self._connection.over.is_set():
            self._connection = _Connection(self._address)
        return self._connection

    async def listed(self) -> list[Any]:
        client, tools, cursor = await self._connected().client, [], None
        async with asyncio.timeout(_START_SECONDS):
            while True:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools

    def run(self, name: str, arguments: Mapping[str, Any], seconds: float) -> Outcome:
        try:
            ok, text = background.started(self._call(name, dict(arguments), seconds)).result()
        except Exception as error:
            raise Unscorable(f"the MCP server gave no answer ({_cause(error)})") from error
        if len(text) > FLOOD:
            raise Unscorable(f"the MCP server sent {len(text):,} characters")
        return ok, text

    async def _call(self, name: str, arguments: dict[str, Any], seconds: float) -> Outcome:
        import mcp

        client = await (connection := self._connected()).client
        try:
            async with asyncio.timeout(seconds):
                result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code == _INVALID_PARAMS:
                return False, f"Error: {error.message}"
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await client.list_tools(cache_mode="bypass")
            except Exception:
                connection.over.set()
            raise error
        parts = list(map(_text_of, result.content))
        return not result.is_error, "\n".join(parts or [json.dumps(result.structured_content)])

    def close(self) -> None:
        async def leave() -> None:
            if connection := self._connection:
                connection.over.set()
                await connection.task

        with contextlib.suppress(Exception):
            background.started(leave()).result(_PROBE_SECONDS)


_server = functools.cache(_Server)
