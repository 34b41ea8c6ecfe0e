"""MiniWoB++, in a headless Chromium."""

from jaxrl.environments.miniwob.tasks import MiniWoB

__all__ = ["MiniWoB"]
