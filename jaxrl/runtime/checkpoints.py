"""Orbax checkpoints. One appears under its name only when whole, and loses it before removal."""

import re
import shutil
from collections.abc import Mapping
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
    """Folders `step_N`, with the items `params`, `state` (the rest of it), `rollouts` and `notes`.

    The weights that LoRA freezes are saved once, as the item `params` of the folder `base`. Every
    host takes part in saving and in restoring.
    """

    def __init__(self, folder: Path):
        self._folder = folder.absolute()

    def steps(self) -> list[int]:
        names = [path.name for path in self._folder.iterdir()] if self._folder.is_dir() else []
        return sorted(int(found[1]) for name in names if (found := _NAME.fullmatch(name)))

    def save(self, step: int | None, arrays: Mapping[str, Any], texts: Mapping[str, Any]) -> None:
        """Writes items of arrays and items of JSON. A `step` of None is the base."""
        import orbax.checkpoint as ocp

        items: Any = {k: ocp.args.StandardSave(_named_leaves(v)) for k, v in arrays.items()}
        items |= {
            k: ocp.args.JsonSave({"format_version": FORMAT_VERSION, **v}) for k, v in texts.items()
        }
        with jax.set_mesh(None), ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            checkpointer.save(self._path(step), ocp.args.Composite(**items))

    def tidy(self, keep: int) -> None:
        """Removes all but the last `keep`, and whatever a kill left unfinished."""
        self._folder.mkdir(exist_ok=True)
        if not self.steps() and self._path(None).exists():
            self._path(None).rename(self._folder / "base.removed")
        for old in self.steps()[:-keep]:
            self._path(old).rename(self._folder / f"step_{old}.removed")
        for pattern in ("*.orbax-checkpoint-tmp*", "*.removed"):
            for path in self._folder.glob(pattern):
                shutil.rmtree(path)

    def notes(self, step: int, item: str = "notes") -> dict[str, Any]:
        import orbax.checkpoint as ocp

        notes = self._restore(step, item, ocp.args.JsonRestore())
        if notes.get("format_version") != FORMAT_VERSION:
            raise JaxrlError(
                f"{self._path(step)} has format version {notes.get('format_version')}, and this "
                f"jaxrl reads version {FORMAT_VERSION}. Upgrade jaxrl."
            )
        return notes

    def restore(self, step: int | None, item: str, shapes: Any) -> Any:
        """Reads "params" or "state" into the shardings of `shapes`, whatever mesh wrote them."""
        import orbax.checkpoint as ocp

        stored = self._restore(step, item, ocp.args.StandardRestore(_named_leaves(shapes)))

        def fill(path: Any, leaf: Any) -> jax.Array:
            if leaf.size:
                return stored[jax.tree_util.keystr(path, simple=True, separator=".")]
            return jnp.zeros(leaf.shape, leaf.dtype, device=leaf.sharding)

        return jax.tree.map_with_path(fill, shapes)

    def _restore(self, step: int | None, item: str, request: Any) -> Any:
        import orbax.checkpoint as ocp

        try:
            with (
                jax.set_mesh(None),
                ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer,
            ):
                items = ocp.args.Composite(**{item: request})
                return checkpointer.restore(self._path(step), items)[item]
        except Exception as error:  # Orbax and TensorStore raise plain exceptions.
            cause = str(error).strip().partition("\n")[0][:200]
            raise JaxrlError(
                f"The checkpoint {self._path(step)} cannot be read ({cause}). If it is damaged, "
                "move it out of the run folder to go on from the one before."
            ) from error

    def _path(self, step: int | None) -> Path:
        return self._folder / ("base" if step is None else f"step_{step}")
