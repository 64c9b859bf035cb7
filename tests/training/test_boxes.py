from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from raycxr.data.feeds import MemoryFeed
from raycxr.training.augmentation import augment
from raycxr.training.boxes import MASK_SIDE, Boxes, box_loss
from raycxr.training.job import Examples
from raycxr.training.settings import AugmentationSettings
from tests import toys

COLUMNS = ["image", "finding", "left", "top", "right", "bottom"]


def test_only_the_boxes_of_these_images_and_findings_are_drawn():
    table = pd.DataFrame(
        [
            ("c", "pleural thickening", 0, 0, 0.25, 0.5),
            ("test image", "Mass", 0, 0, 1, 1),
            ("a", "Mass", 0.5, 0.5, 0.51, 0.51),
            ("c", "Pleural_Thickening", 0.75, 0, 1.2, 0.25),
            ("a", "Nodule", 0, 0, 1, 1),
        ],
        columns=COLUMNS,
    )
    boxes = Boxes.of(table, pd.Series(["a", "b", "c"]), ["Mass", "Pleural_Thickening"])
    masks = boxes.masks(np.array([2, 1, 0]), 2)
    assert masks.mean(axis=(2, 3)).tolist() == [[0, 3 / 16], [0, 0], [1 / MASK_SIDE**2, 0]]
    assert masks[0, 1, 12, 2] and not masks[0, 1, 2, 12]  # rows come first
    assert Boxes.of(table[:0], pd.Series(["a"]), ["Mass"]) is None


def test_masks_move_with_their_images():
    masks = torch.zeros(40, 1, MASK_SIDE, MASK_SIDE)
    masks[..., 4:12, 18:28] = 1
    pixels = 255 * masks[:, 0].repeat_interleave(4, 1).repeat_interleave(4, 2)
    settings = AugmentationSettings(flip=True, rescale=0.2, crop=0.2, rotation=20)
    images, moved = augment(pixels, settings, masks)
    expected = torch.nn.functional.avg_pool2d(images[:, None] / 255, 4)
    assert (moved - expected).abs().mean() < 0.003 < 0.05 < (masks - expected).abs().mean()


def test_the_loss_is_the_cross_entropy_over_the_cells_in_the_box():
    scores = torch.tensor([1.0, 2, 3, 4]).log().view(1, 4, 1).repeat(3, 1, 1)
    masks = torch.zeros(3, 1, MASK_SIDE, MASK_SIDE)
    masks[:2, :, MASK_SIDE // 2 :] = 1
    labels = torch.tensor([[1.0], [float("nan")], [1.0]])  # the last has no box
    assert float(box_loss(scores, masks, labels)) == pytest.approx(-np.log([0.3, 0.4]).mean())


def test_boxes_turn_the_heat_from_a_shortcut_to_the_finding():
    """Every positive has a bright mark, like a drain, and elsewhere a faint finding."""
    rng, count = np.random.default_rng(0), 96
    labels = (np.arange(count) % 2).astype(np.float32)[:, None]
    positives = np.flatnonzero(labels)
    images = rng.integers(60, 120, (count, 32, 32), dtype=np.uint8)
    images[positives, 20:28, 20:28], images[positives, 4:12, 4:12] = 255, 30
    edges = np.tile(np.array([4, 4, 12, 12]) / 32, (len(positives), 1))
    boxes = Boxes(positives[:12], np.zeros(12, int), edges[:12])
    examples = Examples(labels, np.zeros((count, 3), "f4"), partial(MemoryFeed, images), boxes)

    def share_on_the_finding(box_weight):
        model = {**toys.SMALL_CNN, "pooling": "log-sum-exp"}
        job = toys.job(model, epochs=6, learning_rate=0.01, monitor="loss", box_weight=box_weight)
        network = toys.trained(replace(job, train=examples, validation=examples)).network.eval()
        scores = network(torch.tensor(images[positives[12:]]), None, is_pooled=False)
        return scores.softmax(dim=1).view(-1, 8, 8)[:, :4, :4].sum(dim=(1, 2)).mean()

    assert share_on_the_finding(0) < 0.5 < 0.8 < share_on_the_finding(1)
