"""Stretch an image to the squares that the models take."""

from collections.abc import Sequence

import cv2
import numpy as np

# Shrinking a large image is the costly step, so all smaller sizes share one such step.
_STEPPING_STONE = 512


def resize(pixels: np.ndarray, sizes: Sequence[int]) -> dict[int, np.ndarray]:
    """Return a square for each size. None of them depends on which others are asked for."""
    reduced = pixels
    if min(pixels.shape) > _STEPPING_STONE and any(size <= _STEPPING_STONE for size in sizes):
        reduced = _square(pixels, _STEPPING_STONE)
    return {size: _square(reduced if size <= _STEPPING_STONE else pixels, size) for size in sizes}


def _square(pixels: np.ndarray, size: int) -> np.ndarray:
    """Average over areas along an axis that shrinks, and interpolate along one that grows."""
    height, width = pixels.shape
    shrunk = cv2.resize(pixels, (min(width, size), min(height, size)), interpolation=cv2.INTER_AREA)
    if shrunk.shape == (size, size):
        return shrunk
    return cv2.resize(shrunk, (size, size), interpolation=cv2.INTER_LINEAR_EXACT)
