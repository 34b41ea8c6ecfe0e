"""The same as `jaxrl plan`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["plan", *sys.argv[1:]]))
