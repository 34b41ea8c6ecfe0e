"""Which implementation of each kernel a run uses."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Kernels:
    """Each is "xla", or the chip whose kernel to use: "tpu" or "gpu"."""

    logprob: str = "xla"
    sample: str = "xla"
    paged: str = "xla"
    packed: str = "xla"
    scan: str = "xla"
