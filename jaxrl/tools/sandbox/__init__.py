"""Runs model-written Python, confined by the kernel.

`run`, `pool`, `worker` and `output` live in the caller's process. The other modules are loaded by
the workers without the rest of jaxrl, so they use only the standard library and relative imports.
"""

from jaxrl.tools.sandbox.output import Result
from jaxrl.tools.sandbox.run import SandboxUnavailable, programs_per_second, run_python
from jaxrl.tools.sandbox.worker import SandboxError

__all__ = ["Result", "SandboxError", "SandboxUnavailable", "programs_per_second", "run_python"]
