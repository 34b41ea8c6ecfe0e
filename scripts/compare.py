"""The same as `jaxrl compare`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
