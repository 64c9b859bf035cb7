"""Stored DICOM values to grey levels, as a viewer shows them (DICOM PS3.3 C.11)."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from raycxr.imaging.dicom_shutter import hidden_by_shutters, shutter_level
from raycxr.imaging.dicom_values import number
from raycxr.imaging.errors import damaged
from raycxr.imaging.grey import (
    deep_to_grey,
    is_white_border,
    luminance,
    middle,
    percentile_range,
    sample,
    stretch,
)

_FEWEST_LEVELS = 64  # a window that shows the picture in fewer was made for other pixels
_MOST_CLIPPED = 0.8  # of the middle of the picture
_FEWEST_ENTRIES = 0.99  # of those that a lookup table (LUT) claims to have


def to_grey(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)[..., :3]
    hidden = hidden_by_shutters(dataset, stored.shape[:2])
    if stored.ndim == 3:
        grey = luminance(stored)
        grey = grey if grey.dtype == np.uint8 else deep_to_grey(grey)
    else:
        is_picture = ~(hidden | _is_padding(stored, dataset))
        grey = _values_of_interest(_modality_values(stored, dataset), is_picture, dataset)
        grey = 255 - grey if _is_inverted(dataset) else grey
    return np.where(hidden, np.uint8(shutter_level(dataset)), grey) if hidden.any() else grey


def _is_inverted(dataset: Dataset) -> bool:
    """The two tags say the same thing, so together they invert once."""
    return (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )


def _modality_values(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if item := _first_lut(dataset, "ModalityLUTSequence"):
        if (entries := _entries(item, dataset)) is None:
            raise damaged()
        return _look_up(stored, item, entries)
    slope = number(dataset, "RescaleSlope") or 1.0
    intercept = number(dataset, "RescaleIntercept") or 0.0
    if (slope, intercept) == (1, 0):
        return stored
    return stored.astype(np.float32) * slope + intercept


def _values_of_interest(values: np.ndarray, is_picture: np.ndarray, dataset: Dataset) -> np.ndarray:
    for grey in _stated_displays(values, dataset):
        if _shows_the_picture(grey, is_picture):
            return grey
    if values.dtype == np.uint8:  # already made for display, like any 8-bit PNG
        return values
    picture = values[is_picture & ~is_white_border(values)]
    return stretch(values, *percentile_range(picture if picture.size else values))


def _stated_displays(values: np.ndarray, dataset: Dataset) -> Iterator[np.ndarray]:
    """Yield the picture through the file's first VOI LUT, then through its first window."""
    item = _first_lut(dataset, "VOILUTSequence")
    if item and (entries := _entries(item, dataset)) is not None:
        white = 2 ** int(entries.max()).bit_length() - 1  # many tables state 16 bits and use 12
        yield _look_up(values, item, stretch(entries, 0, white))
    centre, width = number(dataset, "WindowCenter"), number(dataset, "WindowWidth")
    if centre is not None and width is not None and width > 0:
        yield _window(values, centre, width, dataset.get("VOILUTFunction"))


def _shows_the_picture(grey: np.ndarray, is_picture: np.ndarray) -> bool:
    """A converter may change the pixels' depth or offset, and leave the old window in place."""
    whole, inner = sample(grey)[sample(is_picture)], middle(grey)[middle(is_picture)]
    if not whole.size or not inner.size:
        return True
    black, white = percentile_range(whole)
    clipped = float(np.isin(inner, (0, 255)).mean())
    return white - black >= _FEWEST_LEVELS and clipped <= _MOST_CLIPPED


def _window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return stretch(np.tanh(2 * (values.astype(np.float32) - centre) / width), -1, 1)
    top = centre + width / 2 if function == "LINEAR_EXACT" else centre + width / 2 - 1
    return stretch(values, centre - width / 2, top)


def _first_lut(dataset: Dataset, keyword: str) -> Dataset | None:
    items = dataset.get(keyword) or []
    return next((it for it in items if it.get("LUTDescriptor") and it.get("LUTData")), None)


def _entries(item: Dataset, dataset: Dataset) -> np.ndarray | None:
    """Return a table's entries, or None if too many are missing."""
    count, _, bits = item.LUTDescriptor
    count, data = count % 2**16 or 2**16, item.LUTData
    if not isinstance(data, bytes):
        data = np.array(data, dtype=np.uint16, ndmin=1).astype("<u2").tobytes()
    elif not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        data = np.frombuffer(data, ">u2").astype("<u2").tobytes()
    is_packed = bits <= 8 and len(data) <= count + 1  # 8-bit entries come one or two to a word
    entries = np.frombuffer(data, "u1" if is_packed else "<u2")[:count]
    return entries if len(entries) >= _FEWEST_ENTRIES * count else None


def _look_up(values: np.ndarray, item: Dataset, entries: np.ndarray) -> np.ndarray:
    """pydicom's own lookup wraps around where a table has 8 bits and over 256 entries."""
    first = item.LUTDescriptor[1] % 2**16
    # Writers disagree on whether the first mapped value has a sign, so the pixels decide.
    if first >= 2**15 and values.max() < first:
        first -= 2**16
    positions = np.rint(values) if values.dtype.kind == "f" else values
    return entries.take(positions.astype(np.int32) - first, mode="clip")


def _is_padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    value = number(dataset, "PixelPaddingValue")
    if value is None:
        return np.zeros(stored.shape, dtype=bool)
    limit = number(dataset, "PixelPaddingRangeLimit")
    low, high = sorted((value, value if limit is None else limit))
    return (stored >= low) & (stored <= high)
