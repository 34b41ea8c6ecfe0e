"""The same as `jaxrl benchmark`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
