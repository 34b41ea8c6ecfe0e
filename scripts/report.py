"""The same as `jaxrl report`."""

import sys

from jaxrl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
