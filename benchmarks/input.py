"""Augmented 256 px batches on one core, from a store, beside a DataLoader over the PNGs.

raycxr's side includes reading the store's Parquet, which training does only once where it fits.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import usual
from common import arguments, repeated_originals, save, seconds

import raycxr
from raycxr.data.feeds import MemoryFeed, Worker, batch_lengths
from raycxr.data.store import Store
from raycxr.models.devices import keep_freed_memory
from raycxr.training.augmentation import augment
from raycxr.training.settings import AugmentationSettings

BATCH = 32


def from_store(store: Store) -> None:
    count, settings = len(store.index), AugmentationSettings(**usual.AUGMENTATION)
    feed = MemoryFeed(store.pixels(256, None).read(np.arange(count)))
    lengths, rng = batch_lengths(count, BATCH), np.random.default_rng(0)
    for batch in feed.shuffled(np.ones(count, int), lengths, rng, Worker()):
        augment(torch.from_numpy(batch.inputs), settings)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--images", type=int, default=960)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        table = repeated_originals(options.data, options.images, Path(scratch, "source"))
        store = raycxr.ingest(Path(scratch, "source"), Path(scratch, "store"))
        batches = usual.loader(usual.Files(table["path"], table["label"], 256, True), BATCH, 0)
        baseline = seconds(lambda: sum(1 for _ in batches))
        keep_freed_memory()  # as the training loop does
        own = seconds(lambda: from_store(store))
    save("input", baseline / own, images=options.images, seconds=own, usual_seconds=baseline)


if __name__ == "__main__":
    main()
