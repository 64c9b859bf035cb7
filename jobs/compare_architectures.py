"""Search and train every architecture on one store, and pick the ensemble to serve."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["compare-architectures", *sys.argv[1:]])
