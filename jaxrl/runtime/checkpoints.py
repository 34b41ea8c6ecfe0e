"""Orbax checkpoints. One appears under its name only when whole, and loses it before removal."""

import re
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError

FORMAT_VERSION = 1
_NAME = re.compile(r"step_(-?\d+)")


def _named_leaves(tree: Any) -> dict[str, Any]:
    """Paths outlast the classes of optimizer states. Orbax takes no empty array."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size
    }


class Checkpoints:
    """Folders `step_N`, each with the items `params`, `state` (the rest of it) and `notes`."""

    def __init__(self, folder: Path):
        self._folder = folder.absolute()

    def steps(self) -> list[int]:
        names = [path.name for path in self._folder.iterdir()] if self._folder.is_dir() else []
        return sorted(int(found[1]) for name in names if (found := _NAME.fullmatch(name)))

    def save(self, step: int, params: Any, state: Any, notes: dict[str, Any], keep: int) -> None:
        import orbax.checkpoint as ocp

        self._folder.mkdir(exist_ok=True)
        self._remove_unfinished()
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(_named_leaves(params)),
            state=ocp.args.StandardSave(_named_leaves(state)),
            notes=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **notes}),
        )
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            checkpointer.save(self._path(step), items)
        for old in self.steps()[:-keep]:
            self._path(old).rename(self._folder / f"step_{old}.removed")
        self._remove_unfinished()

    def notes(self, step: int) -> dict[str, Any]:
        import orbax.checkpoint as ocp

        notes = self._restore(step, "notes", ocp.args.JsonRestore())
        if notes.get("format_version") != FORMAT_VERSION:
            raise JaxrlError(
                f"{self._path(step)} has format version {notes.get('format_version')}, and this "
                f"jaxrl reads version {FORMAT_VERSION}. Upgrade jaxrl."
            )
        return notes

    def restore(self, step: int, item: str, shapes: Any) -> Any:
        """Reads "params" or "state" into the shardings of `shapes`, whatever mesh wrote them."""
        import orbax.checkpoint as ocp

        stored = self._restore(step, item, ocp.args.StandardRestore(_named_leaves(shapes)))

        def fill(path: Any, leaf: Any) -> jax.Array:
            if leaf.size:
                return stored[jax.tree_util.keystr(path, simple=True, separator=".")]
            return jnp.zeros(leaf.shape, leaf.dtype, device=leaf.sharding)

        return jax.tree.map_with_path(fill, shapes)

    def _restore(self, step: int, item: str, request: Any) -> Any:
        import orbax.checkpoint as ocp

        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
                items = ocp.args.Composite(**{item: request})
                return checkpointer.restore(self._path(step), items)[item]
        except Exception as error:  # Orbax and TensorStore raise plain exceptions.
            cause = str(error).strip().partition("\n")[0][:200]
            raise JaxrlError(
                f"The checkpoint {self._path(step)} cannot be read ({cause}). If it is damaged, "
                "move it out of the run folder to go on from the one before."
            ) from error

    def _path(self, step: int) -> Path:
        return self._folder / f"step_{step}"

    def _remove_unfinished(self) -> None:
        for pattern in ("step_*.orbax-checkpoint-tmp*", "step_*.removed"):
            for path in self._folder.glob(pattern):
                shutil.rmtree(path)
