"""Learning where a finding lies, from the images that have a box around it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn import functional

from raycxr.sources.boxes import EDGES, FINDING
from raycxr.sources.columns import IMAGE
from raycxr.sources.vocabulary import finding_key

MASK_SIDE = 32
_NOTHING = 1e-4  # of a cell, where there is no box or augmentation has moved it out of the image


@dataclass(frozen=True)
class Boxes:
    """Each array has a row for each box."""

    examples: np.ndarray  # ascending
    outputs: np.ndarray
    edges: np.ndarray  # left, top, right and bottom, as shares of the image

    @classmethod
    def of(cls, table: pd.DataFrame, images: pd.Series, outputs: list[str]) -> Boxes | None:
        """Take a store's boxes that are on these images, around one of these findings."""
        examples = pd.Index(images).get_indexer(pd.Index(table[IMAGE]))
        known = {finding_key(name): column for column, name in enumerate(outputs)}
        columns = np.array([known.get(finding_key(name), -1) for name in table[FINDING]])
        order = np.argsort(examples, kind="stable")
        order = order[(examples[order] >= 0) & (columns[order] >= 0)]
        edges = table[EDGES].to_numpy(np.float32)[order]
        return cls(examples[order], columns[order], edges) if len(order) else None

    def masks(self, examples: np.ndarray, outputs: int) -> np.ndarray:
        """Return (examples, outputs, rows, columns): 1 wherever a box touches, else 0."""
        masks = np.zeros((len(examples), outputs, MASK_SIDE, MASK_SIDE), np.uint8)
        starts, ends = (self.examples.searchsorted(examples, it) for it in ("left", "right"))
        for mask, start, end in zip(masks, starts, ends, strict=True):
            for box in range(start, end):
                edges = self.edges[box].clip(0, 1) * MASK_SIDE
                (left, top), (right, bottom) = edges[:2].astype(int), np.ceil(edges[2:]).astype(int)
                mask[self.outputs[box], top:bottom, left:right] = 1
        return masks


def box_loss(scores: Tensor, masks: Tensor, labels: Tensor) -> Tensor:
    """Sum the cross-entropy between the boxes and the cells' shares of a positive's odds.

    `scores` are the cells' logits, (images, cells, outputs). The odds are to fill the boxes,
    which teaches more than letting any one of their cells hold them.
    """
    side = round(scores.shape[1] ** 0.5)
    covered = functional.adaptive_avg_pool2d(masks.float(), side).flatten(2).mT
    wanted = covered / covered.sum(dim=1, keepdim=True).clamp(min=_NOTHING)
    losses = -(wanted * scores.log_softmax(dim=1)).sum(dim=1)
    shares = masks.amax(dim=(2, 3))  # 0 without a box, and under mixup the image's share
    return (losses * shares * (labels > 0)).sum()
