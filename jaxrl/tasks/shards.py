"""Which of a folder's files are the shards of one split."""

import re
from collections.abc import Callable
from pathlib import Path

from jaxrl.errors import JaxrlError

_SPLITS = {"train", "test", "validation", "valid", "val", "dev", "eval"}
_NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}


def _words(path: Path) -> list[str]:
    return re.findall(r"[a-z]+|\d+", str(path).lower())


def shards_of(folder: Path, split: str, format_of: Callable[[Path], object]) -> list[Path]:
    """In the order of their numbers. If any is named after a split, only those of this one."""
    inside = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = (path for path in inside if not any(part[0] in "._" for part in path.parts))
    found = [path for path in visible if format_of(path) and path.name not in _NOT_DATA]
    if not found:
        raise JaxrlError(f"The folder {folder} has no data files. Give the path of one file.")
    named = sorted(_SPLITS.intersection(word for path in found for word in _words(path)))
    if named or split != "train":
        wanted = "".join(f" {word}" for word in _words(Path(split))) + " "
        found = [path for path in found if wanted in f" {' '.join(_words(path))} "]
    if not found:
        raise JaxrlError(
            f"No file in {folder} is named after the split '{split}'; it has "
            f"{', '.join(named) or 'no splits'}. Set data.split, or give the path of one file."
        )
    if len(kinds := {format_of(path): path for path in found}) > 1:
        first, second, *_ = sorted(kinds.values())
        raise JaxrlError(
            f"{folder} holds files of several formats, such as {first} and {second}. Move away "
            "those that are not shards, or give the path of one file."
        )
    found.sort(key=lambda path: ([word.zfill(20) for word in _words(path)], path))
    return [folder / path for path in found]
