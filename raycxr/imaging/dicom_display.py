"""Stored DICOM values to grey levels, as a viewer shows them (DICOM PS3.3 C.11)."""

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut

from raycxr.imaging.grey import deep_to_grey, luminance, percentile_range, stretch


def to_grey(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)[..., :3]
    if stored.ndim == 3:
        grey = luminance(stored)
        return grey if grey.dtype == np.uint8 else deep_to_grey(grey)
    grey = _values_of_interest(stored, dataset)
    # The two tags say the same thing, so together they invert once.
    is_inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - grey if is_inverted else grey


def _values_of_interest(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    values = _modality_values(stored, dataset)
    if luts := dataset.get("VOILUTSequence"):
        first, entries = _lut(luts[0], dataset)
        # Many tables state 16 bits and use 12.
        white = 2 ** int(entries.max()).bit_length() - 1
        return _look_up(values, first, stretch(entries, 0, white))
    centre, width = _number(dataset, "WindowCenter"), _number(dataset, "WindowWidth")
    if centre is not None and width is not None and width > 0:
        return _window(values, centre, width, dataset.get("VOILUTFunction"))
    if values.dtype == np.uint8:  # already made for display, like any 8-bit PNG
        return values
    inside = values[~_is_padding(stored, dataset)]
    return stretch(values, *percentile_range(inside if inside.size else values))


def _modality_values(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if luts := dataset.get("ModalityLUTSequence"):
        return _look_up(stored, *_lut(luts[0], dataset))
    slope = _number(dataset, "RescaleSlope") or 1.0
    intercept = _number(dataset, "RescaleIntercept") or 0.0
    if (slope, intercept) == (1, 0):
        return stored
    return stored.astype(np.float32) * slope + intercept


def _window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return stretch(np.tanh(2 * (values.astype(np.float32) - centre) / width), -1, 1)
    top = centre + width / 2 if function == "LINEAR_EXACT" else centre + width / 2 - 1
    return stretch(values, centre - width / 2, top)


def _lut(item: Dataset, dataset: Dataset) -> tuple[int, np.ndarray]:
    """Return the first value that a table maps, and its entries."""
    count, first, _ = item.LUTDescriptor
    count = count % 2**16 or 2**16
    if not isinstance(item.LUTData, bytes):
        return first, np.array(item.LUTData, dtype=np.uint16, ndmin=1)
    order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
    is_packed = len(item.LUTData) < 2 * count  # 8-bit entries come one or two to a word
    return first, np.frombuffer(item.LUTData, "u1" if is_packed else f"{order}u2", count)


def _look_up(values: np.ndarray, first: int, entries: np.ndarray) -> np.ndarray:
    """pydicom's own lookup wraps around where a table has 8 bits and over 256 entries."""
    positions = np.rint(values) if values.dtype.kind == "f" else values
    return entries.take(positions.astype(np.int32) - first, mode="clip")


def _is_padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    value = _number(dataset, "PixelPaddingValue")
    if value is None:
        return np.zeros(stored.shape, dtype=bool)
    limit = _number(dataset, "PixelPaddingRangeLimit")
    low, high = sorted((value, value if limit is None else limit))
    return (stored >= low) & (stored <= high)


def _number(dataset: Dataset, keyword: str) -> float | None:
    """Return a tag's first number, or None where it is absent or empty."""
    value = dataset.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0]
    if value in (None, ""):
        return None
    if not np.isfinite(number := float(value)):
        raise ValueError(f"{keyword} is not finite")
    return number
