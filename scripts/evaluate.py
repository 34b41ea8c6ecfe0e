"""The same as `jaxrl evaluate`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
