"""The ingest alone, for `ray job submit`. It takes the arguments of `raycxr ingest`."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
