"""Which implementation of each kernel a run uses."""

import dataclasses
from collections.abc import Callable

from jaxrl.errors import JaxrlError, unknown
from jaxrl.kernels import checks
from jaxrl.kernels.sizes import Sizes

_SETTINGS = ("auto", "xla", "pallas")


class KernelRefused(JaxrlError):
    """A kernel that `kernels=pallas` demands cannot be used."""


@dataclasses.dataclass(frozen=True)
class Kernels:
    """Each is "xla", or the chip whose kernel to use: "tpu" or "gpu"."""

    logprob: str = "xla"
    sample: str = "xla"
    paged: str = "xla"
    packed: str = "xla"
    scan: str = "xla"

    def describe(self) -> str:
        """For the log: "logprob=tpu, sample=xla, ..."."""
        return ", ".join(f"{name}={which}" for name, which in dataclasses.asdict(self).items())


def choose(
    setting: str, platform: str, sizes: Sizes, note: Callable[[str], None], check: bool = True
) -> Kernels:
    """Picks each kernel or its twin. Call it outside any mesh.

    Args:
        setting: "auto" takes the kernels that work on this chip, and "xla" none. "pallas" demands
            them all, and on a CPU interprets those for TPUs.
        platform: "cpu", "tpu" or "gpu".
        sizes: The model.
        note: Is told of each kernel that gives way to its twin, and why.
        check: Whether to run each kernel against its twin first, which needs the chip.
    """
    if setting not in _SETTINGS:
        raise unknown("kernels setting", setting, _SETTINGS)
    if setting == "xla" or (setting, platform) == ("auto", "cpu"):
        return Kernels()
    implementation = "tpu" if platform == "cpu" else platform
    chosen = {}
    for name in dataclasses.asdict(Kernels()):
        # Packed attention is splash's or cuDNN's, and so not among the kernels to demand.
        if name == "packed" and platform == "cpu":
            continue
        reason = checks.front(name).unsupported(implementation, sizes)
        if check and not reason:
            reason = _self_check(name, implementation, sizes)
        problem = f"The {implementation.upper()} kernel '{name}' cannot be used: {reason}."
        if not reason:
            chosen[name] = implementation
        elif setting == "pallas" and name != "packed":
            raise KernelRefused(f"{problem} Set kernels=auto, to use its XLA twin instead.")
        else:
            note(f"{problem} Using its XLA twin.")
    return Kernels(**chosen)


def _self_check(name: str, implementation: str, sizes: Sizes) -> str:
    """What went wrong on a small problem, or "" if nothing did."""
    try:
        result = checks.compare(name, implementation, sizes)
    except Exception as error:  # Compilers and drivers raise errors of every type.
        first_line = str(error).strip().partition("\n")[0][:200].rstrip(".")
        return f"its self-check raised {type(error).__name__}: {first_line}"
    if result["passes"]:
        return ""
    return f"it differs from its twin by {result['error']:.2g} of the largest value"
