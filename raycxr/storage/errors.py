"""What can go wrong with a file: its disk or bucket fails, or its content is damaged."""

import errno
import os
from typing import TYPE_CHECKING

from raycxr.errors import InputError

if TYPE_CHECKING:
    from raycxr.storage.location import Location

FULL = (errno.ENOSPC, errno.EDQUOT)
RESTORE = "restore it from a backup, or start again with another --out"


class StorageError(InputError):
    """A disk or a bucket failed. That says nothing about the work, which can be done again."""

    @classmethod
    def of(cls, action: str, place: Location, error: OSError) -> StorageError:
        reason = os.strerror(error.errno) if error.errno else " ".join(str(error).split())[-200:]
        mend = "check the path and its rights" if place.is_local else "check the bucket and keys"
        if error.errno in FULL:
            mend = "make room, and the same command goes on where this one stopped"
        return cls(f"Cannot {action} {place} ({reason}); {mend}.")


class DamagedFileError(InputError):
    """A file was read to its end, and is empty, cut short or not of its format."""

    @classmethod
    def of(cls, file: Location, mend: str = RESTORE) -> DamagedFileError:
        return cls(f"{file} is empty or damaged; {mend}.")
