"""Small trainings that need no Ray, no store and no download."""

from functools import partial

import numpy as np
import torch

from raycxr.data.feeds import MemoryFeed
from raycxr.models.settings import ModelSettings
from raycxr.training.job import Examples, TrainingJob
from raycxr.training.loop import Training
from raycxr.training.settings import TrainingSettings

SIZE = 32
SMALL_CNN = {"architecture": "cnn", "conv_layers": 2, "filters": 8, "pooling": "average+max"}
SMALL_BACKBONE = {"architecture": "test_resnet", "weights": "random"}


def examples(count, seed, size=SIZE):
    """Noise, in which positives have a bright square."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(count) % 3 == 0).astype(np.float32)[:, None]
    images = rng.integers(0, 160, (count, size, size), dtype=np.uint8)
    images[labels[:, 0] == 1, 8:16, 8:16] = 250
    demographics = rng.normal(size=(count, 3)).astype(np.float32)
    return Examples(labels, demographics, partial(MemoryFeed, images))


def job(model=SMALL_CNN, rows=(50, 23), **training):
    settings = {"epochs": 3, "batch_size": 8, "precision": "float32", **training}
    train, validation = examples(rows[0], 0), examples(rows[1], 1)
    return TrainingJob(
        ModelSettings(**model), TrainingSettings(**settings), SIZE, train, validation
    )


def trained(job, device="cpu"):
    training = Training(job, torch.device(device))
    list(training.epochs())
    return training


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max(float((first[name].cpu() - second[name].cpu()).abs().max()) for name in first)
