"""Running a function over numbered pieces of work with Ray Data."""

import logging
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import cv2
import numpy as np
import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import ActorPoolStrategy, DataContext, Dataset

from raycxr.errors import InputError
from raycxr.progress import counting
from raycxr.resources import Placement

Result = TypeVar("Result")


def pieces(count: int, name: str) -> Dataset:
    """Return a dataset of `count` blocks, each with one number in its `id` column."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # errors arrive as exceptions
    context = DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    dataset = ray.data.range(count, override_num_blocks=count)
    dataset.set_name(name)
    return dataset


def map_pieces(work: Callable[[int], pa.Table], count: int, name: str, **options: Any) -> Dataset:
    def blocks(numbers: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        cv2.setNumThreads(1)
        for number in numbers["id"]:
            yield work(int(number))

    blocks.__name__ = name
    return pieces(count, name).map_batches(blocks, batch_size=None, **options)


class _Warm:
    """Keeps what is costly to make, such as a network, from piece to piece."""

    def __init__(self, make: Callable[[], Callable[[Any], Any]], work: Sequence[Any]) -> None:
        cv2.setNumThreads(1)
        self.make, self.work = cache(make), work  # called late, or Ray would hide its errors

    def __call__(self, numbers: dict[str, np.ndarray]) -> pa.Table:
        results = [cloudpickle.dumps(self.make()(self.work[number])) for number in numbers["id"]]
        return pa.table({"id": numbers["id"], "result": pa.array(results, pa.large_binary())})


def map_on_actors(
    make: Callable[[], Callable[[Any], Result]],
    work: Sequence[Sized],
    title: str,
    placement: Placement,
) -> list[Result]:
    """Return the result for each piece of `work`. `make` runs once in each actor."""
    name = "_".join(title.lower().split())
    actors = min(placement.at_once, len(work))
    dataset = pieces(len(work), name).map_batches(
        type(name, (_Warm,), {}),
        fn_constructor_args=(make, work),
        batch_size=None,
        compute=ActorPoolStrategy(
            min_size=1, max_size=actors, initial_size=actors, max_tasks_in_flight_per_actor=2
        ),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
    )
    results: dict[int, Result] = {}
    with plain_errors(), counting(title, sum(map(len, work))) as advance:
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
