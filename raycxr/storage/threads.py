"""Many small requests to a disk or a bucket, several at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

REQUESTS_AT_ONCE = 8


def in_threads[Item, Result](
    request: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield the result for each item, in order."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        yield from threads.map(request, items)
