"""The search alone, for `ray job submit`. It takes the arguments of `raycxr search`."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
