"""Trying again after the transient errors of a bucket or a network file system."""

import errno
import random
import re
import time
from collections.abc import Callable

WAIT_SECONDS = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0)
# What NFS, SMB, Lustre and FUSE mounts report while their server is away.
_TRANSIENT_CODES = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNABORTED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESHUTDOWN,
    errno.ESTALE,
    errno.ETIMEDOUT,
}
# Arrow gives a bucket's error as text only. These are the refusals of S3 and GCS.
_REFUSAL = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|' not found"
    r"|HTTP status (301|400|401|403|404)|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT"
)


def is_transient(error: OSError, is_local: bool) -> bool:
    if is_local:
        return error.errno in _TRANSIENT_CODES
    return not isinstance(error, FileNotFoundError) and not _REFUSAL.search(str(error))


def with_retries[Result](attempt: Callable[[], Result], is_local: bool) -> Result:
    """Return what `attempt` returns. Raise its first permanent error, or its last transient one."""
    for seconds in WAIT_SECONDS:
        try:
            return attempt()
        except OSError as error:
            if not is_transient(error, is_local):
                raise
        # Workers that failed together must not all return together. A seeded run draws from the
        # global generator, which a retry must therefore leave alone.
        time.sleep(seconds * random.SystemRandom().uniform(0.5, 1))
    return attempt()
