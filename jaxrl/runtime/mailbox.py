"""Messages between two hosts by way of JAX's coordinator, for when no device can carry them."""

import collections
from typing import Any

import jax

# A wait is cut up, because Python's signal handlers run only between its parts.
_WAIT_MILLISECONDS = 5000
_counts: collections.Counter[tuple[int, int]] = collections.Counter()


def _coordinator() -> Any:
    from jax._src.distributed import global_state  # JAX has no public name for it.

    return global_state.client


def _next_key(sender: int, receiver: int) -> str:
    _counts[sender, receiver] += 1
    return f"jaxrl/mail/{sender}/{receiver}/{_counts[sender, receiver]}/message"


def send(host: int, message: bytes) -> None:
    """Does not wait for the receiver. Messages to one host arrive in order."""
    _coordinator().key_value_set_bytes(_next_key(jax.process_index(), host), message)


def receive(host: int) -> bytes:
    """Waits for that host's next message. If the host has died, JAX ends this process."""
    key = _next_key(host, jax.process_index())
    while True:
        try:
            message = _coordinator().blocking_key_value_get_bytes(key, _WAIT_MILLISECONDS)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
        else:
            _coordinator().key_value_delete(key)
            return message
