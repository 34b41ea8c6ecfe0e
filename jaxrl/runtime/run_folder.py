"""The files of a run: config.json, three logs, checkpoints/ and model/."""

import contextlib
import fcntl
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import JaxrlError
from jaxrl.runtime.checkpoints import Checkpoints

FORMAT_VERSION = 1
LOGS = ("metrics", "samples", "timings")


def to_json(line: Mapping[str, Any]) -> str:
    """Strict JSON, which has no NaN."""
    finite = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in line.items()
    }
    return json.dumps(finite)


def write_whole(path: Path, text: str) -> None:
    """Replaces a file in one step, so that a kill leaves the old one or the new one."""
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    with staged.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    staged.replace(path)


class RunFolder:
    """A workdir. `run.json` marks it as one, and holds its format version and data fingerprints."""

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser()
        self.model = self.path / "model"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def started(self) -> bool:
        """Whether there is anything to lose. A run that failed at start-up may be redefined."""
        metrics = self._log("metrics")
        logged = metrics.is_file() and metrics.stat().st_size > 0
        return self.exists and (logged or bool(self.checkpoints.steps()))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out, until the block or the process ends."""
        ours = (
            "config.json",
            *(f"{log}.jsonl" for log in LOGS),
            "checkpoints",
            "model",
            "report.html",
        )
        if not self.exists and (found := [name for name in ours if (self.path / name).exists()]):
            raise JaxrlError(
                f"{self.path} is not a jaxrl run, but has {found[0]}, which a run would overwrite. "
                "Choose another --workdir."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise JaxrlError(
                    f"Another process is training in {self.path}. Stop it, or choose another "
                    "--workdir."
                ) from None
            yield

    def describe(self, config: Mapping[str, Any], fingerprints: Mapping[str, str]) -> None:
        marker = {"format_version": FORMAT_VERSION, "fingerprints": fingerprints}
        write_whole(self.path / "run.json", json.dumps(marker, indent=2) + "\n")
        write_whole(self.path / "config.json", json.dumps(config, indent=2) + "\n")

    def fingerprints(self) -> dict[str, str]:
        marker = self._json("run.json")
        if marker.get("format_version") != FORMAT_VERSION:
            raise JaxrlError(
                f"The run in {self.path} has format version {marker.get('format_version')}, and "
                f"this jaxrl reads version {FORMAT_VERSION}. Upgrade jaxrl."
            )
        return marker["fingerprints"]

    def config(self) -> dict[str, Any]:
        self.fingerprints()
        return self._json("config.json")

    def append(self, log: str, lines: Sequence[Mapping[str, Any]]) -> None:
        with self._log(log).open("a", encoding="utf-8") as file:
            file.writelines(to_json(line) + "\n" for line in lines)

    def read(self, log: str) -> list[dict[str, Any]]:
        """The whole lines of a log. A kill may have left part of another."""
        text = self._log(log).read_text(encoding="utf-8") if self._log(log).exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def sync_logs(self) -> dict[str, int]:
        """Puts the logs on the disk, and returns their sizes for a checkpoint to remember."""
        for log in LOGS:
            with self._log(log).open("ab") as file:
                os.fsync(file.fileno())
        return {log: self._log(log).stat().st_size for log in LOGS}

    def rewind_logs(self, sizes: Mapping[str, int]) -> None:
        """Drops what was logged after a checkpoint, since those steps will be run again."""
        for log in LOGS:
            with self._log(log).open("ab") as file:
                if file.tell() < sizes.get(log, 0):
                    raise JaxrlError(
                        f"{self._log(log)} is shorter than when the last checkpoint was saved. "
                        "Put the whole file back."
                    )
                file.truncate(sizes.get(log, 0))

    def _log(self, log: str) -> Path:
        return self.path / f"{log}.jsonl"

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise JaxrlError(
                f"{self.path} holds no readable run ({error}). Give the --workdir of a run."
            ) from error
