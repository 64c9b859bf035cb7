"""The whole job, for `ray job submit`. It takes the arguments of `raycxr run`."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
