"""Orbax checkpoints. One appears under its name only when whole, and loses it before removal."""

import errno
import json
import os
import re
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.errors import JaxrlError
from jaxrl.runtime.mesh import whole

FORMAT_VERSION = 1
_FULL, _LOCKED = "Free some space", "Make it writable"
DISK_FAULTS = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _FULL) | dict.fromkeys(
    (errno.EROFS, errno.EACCES), _LOCKED
)
_METADATA_BYTES = 2**18
_NAME = re.compile(r"step_(-?\d+)")


def _named_leaves(tree: Any) -> dict[str, Any]:
    """Paths outlast the classes of optimizer states. Orbax takes no empty array."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size
    }


@jax.jit
def _sums(leaves: list[jax.Array]) -> jax.Array:
    """The sum of each array's bits, which is the same on any mesh."""

    def bits(x: jax.Array) -> jax.Array:
        unsigned = jnp.dtype(f"uint{8 * x.dtype.itemsize}")
        return x.astype(unsigned) if x.dtype == bool else jax.lax.bitcast_convert_type(x, unsigned)

    return whole(jnp.array([bits(x).sum(dtype=jnp.uint32) for x in leaves], jnp.uint32))


def _checksum(item: Mapping[str, Any], arrays: bool) -> int:
    """Orbax does not notice a changed bit in a large array, or in JSON."""
    if arrays:
        leaves = [item[name] for name in sorted(item)]
        with jax.set_mesh(leaves[0].sharding.mesh):
            return zlib.crc32(json.dumps(_sums(leaves).tolist()).encode())
    return zlib.crc32(json.dumps(json.loads(json.dumps(item)), sort_keys=True).encode())


class Checkpoints:
    """Folders `step_N`, with the items `params`, `state` (the rest of it), `rollouts` and `notes`.

    The weights that LoRA freezes are saved once, as the item `params` of the folder `base`. Every
    host takes part in saving and in restoring. The item `checksums` has one for each of the others.
    """

    def __init__(self, folder: Path):
        self._folder = folder.absolute()

    def steps(self) -> list[int]:
        names = [path.name for path in self._folder.iterdir()] if self._folder.is_dir() else []
        return sorted(int(found[1]) for name in names if (found := _NAME.fullmatch(name)))

    def save(self, step: int | None, arrays: Mapping[str, Any], texts: Mapping[str, Any]) -> None:
        """Writes items of arrays and items of JSON. A `step` of None is the base."""
        import orbax.checkpoint as ocp

        contents = {name: _named_leaves(tree) for name, tree in arrays.items()}
        contents |= {name: {"format_version": FORMAT_VERSION, **x} for name, x in texts.items()}
        contents["checksums"] = {name: _checksum(x, name in arrays) for name, x in contents.items()}
        items: Any = {
            name: (ocp.args.StandardSave if name in arrays else ocp.args.JsonSave)(content)
            for name, content in contents.items()
        }
        self._require_room(sum(leaf.nbytes for leaf in jax.tree.leaves(arrays)))
        try:
            with jax.set_mesh(None), ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as saver:
                saver.save(self._path(step), ocp.args.Composite(**items))
        except Exception as error:  # TensorStore reports a fault of the disk only in its text.
            for number in (n for n in DISK_FAULTS if os.strerror(n) in str(error)):
                raise OSError(number, os.strerror(number), str(self._path(step))) from error
            raise

    def _require_room(self, size: int) -> None:
        """A save that fails halfway prints pages of errors from threads that we cannot reach."""
        disk = shutil.disk_usage(self._folder.parent)
        # Hosts might disagree on the room, and some network disks report no size.
        if jax.process_count() == 1 and disk.total and disk.free < size + _METADATA_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder))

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

        return self._restore(step, item, ocp.args.JsonRestore())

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
                items = ocp.args.Composite(**{item: request}, checksums=ocp.args.JsonRestore())
                found = checkpointer.restore(self._path(step), items)
            arrays = not isinstance(request, ocp.args.JsonRestore)
            # First, since a later format may sum in another way.
            if not arrays and (version := found[item]["format_version"]) != FORMAT_VERSION:
                raise JaxrlError(
                    f"{self._path(step)} has format version {version}, and this jaxrl reads "
                    f"version {FORMAT_VERSION}. Upgrade jaxrl."
                )
            if _checksum(found[item], arrays) != found["checksums"][item]:
                raise ValueError(f"its {item} are not as they were saved")
            return found[item]
        except JaxrlError:
            raise
        except Exception as error:  # Orbax and TensorStore raise plain exceptions.
            cause = str(error).strip().partition("\n")[0][:200]
            raise JaxrlError(
                f"The checkpoint {self._path(step)} cannot be read ({cause}). If it is damaged, "
                "move it out of the run folder to go on from the one before."
            ) from error

    def _path(self, step: int | None) -> Path:
        return self._folder / ("base" if step is None else f"step_{step}")
