"""A run on other data, for `ray job submit`. It takes the arguments of `raycxr evaluate`."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
