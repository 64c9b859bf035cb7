"""Running a function over numbered pieces of work with Ray Data."""

import logging
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import DataContext, Dataset, ExecutionResources, TaskPoolStrategy

from raycxr.cluster.capacity import capacity
from raycxr.cluster.gpus import check_assigned_gpu
from raycxr.cluster.resources import Placement
from raycxr.cluster.waiting import explaining_waits
from raycxr.errors import InputError
from raycxr.progress import counting


def quiet_data_context() -> DataContext:
    """Return a copy of Ray Data's settings, so that the user's own datasets keep theirs."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # errors arrive as exceptions
    context = DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    return context


def _map(
    work: Callable[[int], Iterator[pa.Table]],
    count: int,
    name: str,
    at_once: int,
    cpus: float = 1,
    gpus: float = 0,
) -> Dataset:
    """Return a dataset with one task for each number below `count`."""

    def blocks(numbers: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        cv2.setNumThreads(1)
        for number in numbers["item"]:
            yield from work(int(number))

    blocks.__name__ = name
    context = quiet_data_context()
    # Ray Data would otherwise ask an autoscaler for more.
    limits = ExecutionResources.for_limits(cpu=at_once * cpus, gpu=at_once * gpus)
    context.execution_options.resource_limits = limits
    with DataContext.current(context):
        numbers = ray.data.from_items(list(range(count)), override_num_blocks=count)
    numbers.set_name(name)
    return numbers.map_batches(
        blocks,
        batch_size=1,
        compute=TaskPoolStrategy(size=at_once),
        num_cpus=cpus,
        num_gpus=gpus,
        max_calls=1 if gpus else None,  # only a process's end frees all its GPU memory
    )


def map_pieces(work: Callable[[int], pa.Table], count: int, name: str) -> Dataset:
    """Give each piece one CPU, of those that need no new GPU machine."""
    at_once = max(1, min(count, int(capacity().without_new_gpu_nodes().cpus)))
    return _map(lambda number: iter([work(number)]), count, name, at_once)


def map_on_workers[Result](
    make: Callable[[], Callable[[Any], Result]],
    work: Sequence[Sized],
    title: str,
    placement: Placement,
) -> list[Result]:
    """Return the result for each piece of `work`. `make` runs once in each worker.

    A worker's share is one task. Unlike actors, tasks find torch imported by the stage before.
    """
    shares = np.array_split(np.arange(len(work)), min(placement.at_once, len(work)))

    def do_share(share: int) -> Iterator[pa.Table]:
        check_assigned_gpu()
        do = make()
        for number in shares[share].tolist():
            result = pa.array([cloudpickle.dumps(do(work[number]))], pa.large_binary())
            yield pa.table({"number": [number], "result": result})

    name = "_".join(title.lower().split())
    dataset = _map(do_share, len(shares), name, len(shares), placement.cpus, placement.gpus)
    dataset.context.target_max_block_size = 1  # hand on each result as it is ready
    results: dict[int, Result] = {}
    total = sum(map(len, work))
    with plain_errors(), explaining_waits(placement), counting(title, total) as advance:
        for table in tables(dataset):
            for number, result in zip(*table.to_pydict().values(), strict=True):
                results[number] = cloudpickle.loads(result)
                advance(len(work[number]))
    return [results[number] for number in range(len(work))]


def tables(dataset: Dataset) -> Iterator[pa.Table]:
    return iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a worker's InputError as itself, without the layers that Ray wraps it in."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, InputError) and not isinstance(cause, ray.exceptions.RayError):
                raise cause from None
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise
