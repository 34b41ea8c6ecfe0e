"""What a stage keeps on the host from one step to the next."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.batch import Batch
from jaxrl.pieces import Notes
from jaxrl.rollouts.pool import Made
from jaxrl.selection.buffer import Buffer


@dataclasses.dataclass
class Carried:
    """`surplus` is the admitted groups that the last step had no room for.

    `made`, the problems that the run has made, also goes on to the next stage.
    """

    surplus: Batch | None = None
    buffer: Buffer = dataclasses.field(default_factory=Buffer)
    notes: Notes = dataclasses.field(default_factory=Notes)
    made: Made = dataclasses.field(default_factory=Made)

    def copy(self) -> "Carried":
        notes = Notes(dict(self.notes.kept), self.notes.last)
        return Carried(self.surplus, Buffer(self.buffer.rows), notes, copy.copy(self.made))

    def stored(self) -> dict[str, Any]:
        """As JSON."""
        batches = {"surplus": self.surplus, "buffer": self.buffer.rows}
        packed = {name: batch.stored() for name, batch in batches.items() if batch}
        return packed | {"notes": self.notes.kept, "last": self.notes.last, "made": vars(self.made)}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Carried":
        surplus, rows = (
            Batch.restored(stored[name]) if name in stored else None
            for name in ("surplus", "buffer")
        )
        notes = Notes(stored.get("notes", {}), stored.get("last", {}))
        return cls(surplus, Buffer(rows), notes, Made(**stored.get("made", {})))
