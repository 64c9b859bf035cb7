"""One size of a store as Ray Data datasets, each of as many shards as memory holds at once."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import ray
from ray.data import DataContext, Dataset

from raycxr.cluster.limits import usable_cpus
from raycxr.cluster.parallel import quiet_data_context, tables
from raycxr.data.shards import from_column, pixel_column
from raycxr.data.store import Pixels
from raycxr.sources.columns import IMAGE

WINDOW_BYTES, BLOCK_BYTES = 512 << 20, 16 << 20
READERS = 8  # tasks at once; they mostly wait for a bucket or a disk


@dataclass(frozen=True)
class Window:
    pixels: Pixels
    rows: range  # of the store
    images: pd.Index  # the ids of those rows
    dataset: Dataset

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray((self.rows.start <= rows) & (rows < self.rows.stop))

    def read(self) -> np.ndarray:
        """Return all the window's images, read by tasks on this node."""
        size = self.pixels.size
        images = np.empty((len(self.rows), size, size), np.uint8)
        is_read = np.zeros(len(images), bool)
        dataset = Dataset.copy(self.dataset, _deep_copy=True)
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        dataset.context.execution_options.label_selector = here
        quiet_data_context()  # in this process too
        with suppress(ray.exceptions.RayError, OSError, ValueError):
            for table in tables(dataset):
                places = self.images.get_indexer(table[IMAGE].to_pandas())
                if (places < 0).any():
                    break  # a shard of another version of the store
                stored = from_column(table[pixel_column(size)])
                for place, image in zip(places, stored, strict=True):
                    images[place] = self.pixels.unpack(image)
                is_read[places] = True
        if len(missing := np.flatnonzero(~is_read)):
            # This outlasts a passing fault of the bucket, and names a shard that is damaged.
            images[missing] = self.pixels.read(self.rows.start + missing)
        return images


def windows_of(pixels: Pixels, images: pd.Series) -> list[Window]:
    """Plan the reading of a store whose index has these `images`.

    Planning needs a free CPU, so the driver does it before the trainers take them all.
    """
    starts = np.cumsum([0, *pixels.shard_rows])
    shards = np.flatnonzero(pixels.shard_rows)
    length = max(1, WINDOW_BYTES // (max(pixels.shard_rows) * pixels.size**2))
    windows = []
    for first in range(0, len(shards), length):
        numbers = shards[first : first + length]
        rows = range(starts[numbers[0]], starts[numbers[-1] + 1])
        try:
            dataset = _read_parquet(pixels, numbers)
        except ray.exceptions.RayError, OSError, ValueError:
            pixels.read(starts[numbers])  # names a shard that is damaged
            dataset = _read_parquet(pixels, numbers)
        windows.append(Window(pixels, rows, pd.Index(images[rows.start : rows.stop]), dataset))
    return windows


def _read_parquet(pixels: Pixels, shards: np.ndarray) -> Dataset:
    context = quiet_data_context()
    # The newer reader lists its files at every read, in a task that waits for a free CPU.
    context.use_datasource_v2 = False
    context.target_max_block_size = BLOCK_BYTES
    # One task for each reader: on a busy node, Ray would start a new process for each further one.
    readers = min(READERS, usable_cpus(), len(shards))
    with DataContext.current(context), warnings.catch_warnings(action="ignore"):
        dataset = ray.data.read_parquet(
            [pixels.shard(number).path for number in shards],
            filesystem=pixels.folder.fs,
            columns=[IMAGE, pixel_column(pixels.size)],
            partitioning=None,
            num_cpus=0,
            concurrency=readers,
            override_num_blocks=readers,
        )
    dataset.set_name(f"read_{pixels.size}px")
    return dataset
