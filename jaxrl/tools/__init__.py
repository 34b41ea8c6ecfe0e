"""Tools that a policy can call."""

from jaxrl.tools.sandbox import Result, SandboxError, SandboxUnavailable, run_python

__all__ = ["Result", "SandboxError", "SandboxUnavailable", "run_python"]
