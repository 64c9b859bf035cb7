"""A run without searching, for `ray job submit`. It takes the arguments of `raycxr train`."""

import sys

from raycxr.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
