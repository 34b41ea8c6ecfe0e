"""The entry point: flags in, and a result or one clear message out."""

import os
import sys
import time
from collections.abc import Sequence

from jaxrl.cli.parser import parse
from jaxrl.errors import JaxrlError


def main(words: Sequence[str] | None = None) -> int:
    launched = time.perf_counter()
    try:
        flags = parse(sys.argv[1:] if words is None else words)
        flags.launched = launched
        from jaxrl.cli import commands

        return getattr(commands, flags.command)(flags) or 0
    except (JaxrlError, OSError) as error:
        if os.environ.get("JAXRL_TRACEBACK"):
            raise
        print(f"jaxrl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
