"""Runs one query on SQLite, where it can only read. This file's text is run in a sandbox worker."""

import json
import sqlite3
from typing import Any

_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_MOST_ROWS, _MOST_BYTES = 100_000, 2**24


def _outcome(address: str, script: str, query: str) -> dict[str, Any]:
    try:
        connection = sqlite3.connect(address, uri=True)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_BYTES)
        connection.execute("PRAGMA temp_store=MEMORY")
        connection.executescript(script)
    except sqlite3.Error as error:
        return {"unreadable": str(error)}
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.set_authorizer(lambda action, *_: 0 if action in _READING else sqlite3.SQLITE_DENY)
    rows, size = [], 0
    try:
        for row in (cursor := connection.execute(query)):
            rows.append(row)
            size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
            if len(rows) > _MOST_ROWS or size > _MOST_BYTES:
                return {"failure": "too many rows"}
    except (sqlite3.Error, MemoryError, ValueError) as error:
        return {"failure": str(error) or "out of memory"}
    return {"rows": rows} if cursor.description else {"failure": "it is not a query"}


def run_query(address: str, script: str, query: str) -> None:
    """Prints the rows, or why there are none. A blob is a list that holds its digits."""
    outcome = _outcome(address, script, query)
    print(json.dumps(outcome, ensure_ascii=False, default=lambda blob: [blob.hex()]))
