"""The same as `jaxrl recipes`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["recipes", *sys.argv[1:]]))
