"""Three epochs of ResNet-50 at each size, beside a tuned loop. Needs no download.

Compiling is included, and the tuned loop is timed with it and without. raycxr then trains again on
images that Ray Data streams from the store. Without a GPU this shows only that it works.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import alternating, arguments, repeated_originals, save, seconds
from tuned_training import AUGMENTATION, TunedLoop

import raycxr
from raycxr.cluster.connection import connected
from raycxr.data.feeds import Feed, MemoryFeed
from raycxr.data.store import Store
from raycxr.data.stream import streamed
from raycxr.data.windows import windows_of
from raycxr.models.devices import best_device
from raycxr.models.settings import ModelSettings
from raycxr.sources.columns import IMAGE
from raycxr.storage import Location
from raycxr.training.job import Examples, TrainingJob
from raycxr.training.loop import Training
from raycxr.training.settings import TrainingSettings

EPOCHS = 3


def own_seconds(
    feed: Callable[[], Feed], labels: np.ndarray, validation: np.ndarray, size: int
) -> float:
    def examples(count: int, opener: Callable[[], Feed]) -> Examples:
        return Examples(labels[:count], np.zeros((count, 3), np.float32), opener)

    settings = TrainingSettings(
        epochs=EPOCHS,
        patience=EPOCHS,
        batch_size=len(validation),
        learning_rate=1e-4,
        augmentation=AUGMENTATION,
    )
    model = ModelSettings(architecture="resnet50", weights="random")
    sets = examples(len(labels), feed), examples(len(validation), partial(MemoryFeed, validation))
    training = Training(TrainingJob(model, settings, size, *sets), best_device())
    return sum(epoch.seconds for epoch in training.epochs())


def tuned_seconds(images: np.ndarray, labels: np.ndarray, batch_size: int, compiles: bool) -> float:
    torch.compiler.reset()
    pixels, targets = (torch.tensor(it, device=best_device()) for it in (images, labels))
    loop = TunedLoop(pixels, targets, batch_size, compiles)
    return seconds(lambda: [loop.epoch(pixels[:batch_size]) for _ in range(EPOCHS)])


def measure(store: Store, size: int, batch_size: int, repeats: int) -> dict[str, float]:
    pixels, rows = store.pixels(size, None), np.arange(len(store.index))
    images, labels = pixels.read(rows), (rows[:, None] % 2).astype(np.float32)
    own = partial(own_seconds, labels=labels, validation=images[:batch_size], size=size)
    tuned = partial(tuned_seconds, images, labels, batch_size)
    # cuDNN chooses its kernels once in a process, which must not count against the first side.
    tuned_seconds(images[:batch_size], labels[:batch_size], batch_size, compiles=False)
    own(partial(MemoryFeed, images[:batch_size]), labels=labels[:batch_size])
    times = alternating(
        repeats,
        raycxr=partial(own, partial(MemoryFeed, images)),
        streamed=partial(own, streamed(windows_of(pixels, store.index[IMAGE]), rows)),
        eager=partial(tuned, compiles=False),
    )
    # Only once, since a repeat would find the compiler's cache filled.
    times["compiled"] = tuned(compiles=True) if torch.cuda.is_available() else times["eager"]
    figures = {
        "ratio": min(times["eager"], times["compiled"]) / times["raycxr"],
        "share_when_streamed": times["raycxr"] / times["streamed"],
        "images_a_second": EPOCHS * len(rows) / times["raycxr"],
        **{f"{name}_seconds": value for name, value in times.items()},
    }
    print(size, figures, flush=True)
    return {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    has_gpu = torch.cuda.is_available()
    parser = arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 384, 512])
    parser.add_argument("--images", type=int, default=9600 if has_gpu else 16)
    parser.add_argument("--batch-size", type=int, default=32 if has_gpu else 4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, connected():
        source, folder = Path(scratch, "source"), Path(scratch, "store")
        repeated_originals(options.data, options.images, source)
        raycxr.ingest(source, folder, raycxr.Recipe(sizes=options.sizes))
        store = Store(Location.of(folder))
        sizes = {
            it: measure(store, it, options.batch_size, options.repeats) for it in options.sizes
        }
    save(
        "gpu" if has_gpu else "gpu-on-cpu",
        min(it["ratio"] for it in sizes.values()),
        device=torch.cuda.get_device_name() if has_gpu else "CPU: the GPU figure is not measured",
        images=options.images,
        batch_size=options.batch_size,
        sizes=sizes,
    )


if __name__ == "__main__":
    main()
