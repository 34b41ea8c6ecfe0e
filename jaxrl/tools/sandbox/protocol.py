"""What passes between the caller, a worker and its program."""

import enum
import struct

# To a worker: seconds, megabytes and the code's length, sent with the program's pipes. No pipes
# means "stop it". Nothing waits for a pipe to close, since a fork of the caller may hold it open.
REQUEST = struct.Struct("dqq")
# From a worker: an Event, and the program's exit code.
REPLY = struct.Struct("ii")
# The first byte on the report pipe. It precedes the program, which therefore cannot forge it.
CONFINED = b"+"

MAX_THREADS = 64
MAX_OPEN_FILES = 64
MAX_SCRATCH_MB = 64
MAX_SCRATCH_ENTRIES = 1000


class Event(enum.IntEnum):
    READY = enum.auto()
    ASLEEP = enum.auto()
    # The rest end a call.
    EXITED = enum.auto()
    STOPPED = enum.auto()
    TIMED_OUT = enum.auto()
    TOO_MANY_THREADS = enum.auto()
    SCRATCH_FULL = enum.auto()
