"""A data file's bytes and text, whether or not it is compressed."""

import bz2
import codecs
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.errors import JaxrlError

# Text shrinks about tenfold. A file that grows by far more would only fill the memory.
_ALWAYS_BYTES, _MOST_GROWTH = 2**28, 200


def _zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(names := [name for name in names if not name.endswith("/")]) != 1:
            raise JaxrlError(f"{path} holds {len(names)} files. Unpack it, and give the folder.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
    ".zip": _only_member,
}


def bytes_of(path: Path) -> bytes:
    if (opener := OPENERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    most = max(_ALWAYS_BYTES, _MOST_GROWTH * path.stat().st_size)
    try:
        # The first pass keeps nothing, so that a refusal takes no memory.
        with opener(path) as file:
            while most >= 0 and (part := file.read(2**20)):
                most -= len(part)
        if most >= 0:
            with opener(path) as file:
                return b"".join(iter(lambda: file.read(2**24), b""))
    except (
        OSError,
        EOFError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        raise JaxrlError(
            f"{path} is not a whole {path.suffix} file ({error}). Copy it again."
        ) from error
    raise JaxrlError(
        f"{path} unpacks to over {_MOST_GROWTH} times its size. If it should, unpack it first."
    )


def text_of_file(path: Path) -> str:
    raw = bytes_of(path)
    try:
        if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return raw.decode("utf-32")
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise JaxrlError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text[:2]:
        raise JaxrlError(f"{path} is UTF-16 with no byte-order mark. Save the file as UTF-8.")
    return text
