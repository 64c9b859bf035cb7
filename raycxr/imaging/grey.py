"""Stored values to the 256 grey levels that a model sees."""

import cv2
import numpy as np

PERCENTILES = (0.5, 99.5)  # markers and dead pixels lie outside them
_MIN_SHARE_OF_BIT_RANGE = 1 / 3


def stretch(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255, and clip what lies outside."""
    if white <= black:
        return np.where(values > black, np.uint8(255), np.uint8(0))
    levels = np.subtract(values, black, dtype=np.float32)
    levels *= 255 / (white - black)
    return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def percentile_range(values: np.ndarray) -> tuple[float, float]:
    black, white = np.percentile(values, PERCENTILES, method="nearest")
    return float(black), float(white)


def deep_to_grey(values: np.ndarray) -> np.ndarray:
    """Reduce an image of more than 8 bits that brings no window.

    A picture made for display fills the bits that it uses, be they 10, 12 or 16, and so gives the
    same grey levels as its 8-bit export. Detector values that lie in a narrow band are stretched.
    """
    black, white = percentile_range(values)
    if values.dtype.kind in "iu" and values.min() >= 0:
        full = 2 ** max(8, int(values.max()).bit_length()) - 1
        if white - black >= full * _MIN_SHARE_OF_BIT_RANGE:
            return stretch(values, 0, full)
    return stretch(values, black, white)


def luminance(rgb: np.ndarray) -> np.ndarray:
    dtype = rgb.dtype if rgb.dtype in (np.uint8, np.uint16) else np.float32  # all that OpenCV takes
    return cv2.cvtColor(np.ascontiguousarray(rgb, dtype), cv2.COLOR_RGB2GRAY)
