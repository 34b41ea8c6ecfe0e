"""The same as `jaxrl export`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
