"""Stored values to the 256 grey levels that a model sees."""

import cv2
import numpy as np

PERCENTILES = (0.5, 99.5)  # markers and dead pixels lie outside them
_MIN_SHARE_OF_BIT_RANGE = 1 / 3
_BORDER_FACTOR = 4  # what is this many times brighter than all of the middle is not the patient
_PIXELS_PER_HOT_PIXEL = 10_000


def stretch(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255, and clip what lies outside."""
    if white <= black:
        return np.where(values > black, np.uint8(255), np.uint8(0))
    if values.dtype in (np.uint16, np.int16) and values.size > 2**16:  # work each level out once
        every_level = np.arange(2**16, dtype=np.uint16).view(values.dtype)
        return cv2.LUT(values.view(np.uint16), stretch(every_level, black, white))
    levels = np.subtract(values, black, dtype=np.float32)
    levels *= 255 / (white - black)
    return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def percentile_range(values: np.ndarray) -> tuple[float, float]:
    black, white = np.percentile(values, PERCENTILES, method="nearest")
    return float(black), float(white)


def sample(image: np.ndarray) -> np.ndarray:
    """Return an even grid of about 64 x 64 pixels."""
    return image[:: max(1, image.shape[0] // 64), :: max(1, image.shape[1] // 64)]


def middle(image: np.ndarray) -> np.ndarray:
    """Return a sample of the middle half in each direction, where the chest lies."""
    top, left = image.shape[0] // 4, image.shape[1] // 4
    return sample(image[top : image.shape[0] - top, left : image.shape[1] - left])


def is_white_border(values: np.ndarray) -> np.ndarray:
    """Mark a border or a caption that was drawn in the white of a deeper format."""
    _, brightest = percentile_range(middle(values))
    if brightest <= 0 or values.min() < 0:
        return np.zeros(values.shape, bool)
    return values > _BORDER_FACTOR * brightest


def deep_to_grey(values: np.ndarray) -> np.ndarray:
    """Reduce an image of more than 8 bits that brings no window.

    A picture made for display fills the bits that it uses, be they 10, 12 or 16, and so gives the
    same grey levels as its 8-bit export. Detector values that lie in a narrow band are stretched.
    """
    picture = values[~is_white_border(values)]
    black, white = percentile_range(picture)
    if values.dtype.kind in "iu" and values.min() >= 0:
        full = _full_scale(picture)
        if white - black >= full * _MIN_SHARE_OF_BIT_RANGE:
            return stretch(values, 0, full)
    return stretch(values, black, white)


def _full_scale(picture: np.ndarray) -> int:
    """Return white at the depth that the picture needs, apart from a few hot pixels."""
    for bits in range(8, 32):
        # Some writers draw markers at 4096, one above the white of 12 bits.
        if np.count_nonzero(picture > 2**bits) <= 1 + picture.size // _PIXELS_PER_HOT_PIXEL:
            return 2**bits - 1
    return 2**32 - 1


def luminance(rgb: np.ndarray) -> np.ndarray:
    dtype = rgb.dtype if rgb.dtype in (np.uint8, np.uint16) else np.float32  # all that OpenCV takes
    return cv2.cvtColor(np.ascontiguousarray(rgb, dtype), cv2.COLOR_RGB2GRAY)
