"""The one way from a file's bytes to a grey image, for ingest, predict and the server alike."""

from dataclasses import dataclass, field

import numpy as np

from raycxr.imaging.errors import MAX_BYTES, ImageError, check_file_size, check_shape, damaged
from raycxr.imaging.formats import is_dicom, raster_format
from raycxr.imaging.grey import deep_to_grey, luminance, sample, stretch
from raycxr.imaging.raster import decode_raster
from raycxr.imaging.tags import Tags
from raycxr.storage import Location

__all__ = [
    "MAX_BYTES",
    "PIXEL_RULE",
    "ImageError",
    "Radiograph",
    "Tags",
    "decode",
    "from_array",
    "read_file",
    "read_image",
]

PIXEL_RULE = 2  # raise it when the same file would give other pixels, here or in resize
_OVERSHOOT = 0.2
_MIN_CONTRAST = 4  # grey levels; JPEG noise on a flat field stays below it


@dataclass(frozen=True)
class Radiograph:
    pixels: np.ndarray  # height x width, uint8, bone bright
    tags: Tags = field(default_factory=Tags)


def decode(data: bytes) -> Radiograph:
    """Read a PNG, JPEG, TIFF or DICOM image, known by its content, or raise ImageError."""
    check_file_size(len(data))
    if not data:
        raise ImageError("damaged", "The file is empty; copy or export it again.")
    try:
        radiograph = _decode_by_content(data)
    except ImageError, ImportError:
        raise
    except Exception:
        # Parsers raise almost anything on bad bytes, and their messages may quote a tag's value.
        raise damaged() from None
    return _unless_blank(radiograph)


def from_array(values: np.ndarray) -> Radiograph:
    """Read grey or RGB levels: of 8 to 16 bits, or fractions from 0 to 1."""
    if values.ndim == 3 and values.shape[0] in (1, 3):  # as PyTorch orders them
        values = values.transpose(1, 2, 0)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (1, 3, 4))
    if (
        not (is_picture and values.size)
        or values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
    ):
        raise ImageError(
            "unsupported", "The array is no image; give finite numbers, as (height, width)."
        )
    check_shape(values.shape[0], values.shape[1], frames=1)
    if values.ndim == 3:
        values = values[..., 0] if values.shape[2] == 1 else luminance(values[..., :3])
    # Resizing and filtering overshoot a range a little.
    for white in (1, 255) if values.dtype.kind == "f" else (255,):
        margin = _OVERSHOOT * white * (values.dtype.kind == "f")
        if values.min() >= -margin and values.max() <= white + margin:
            return _unless_blank(Radiograph(stretch(values, 0, white)))
    is_whole = values.dtype.kind == "f" and (values == values.round()).all()
    return _unless_blank(Radiograph(deep_to_grey(values.astype(np.int64) if is_whole else values)))


def _unless_blank(radiograph: Radiograph) -> Radiograph:
    if _is_blank(radiograph.pixels):
        raise ImageError("blank", "The image is blank; check how it was exported.")
    return radiograph


def read_image(file: Location) -> Radiograph:
    return decode(read_file(file))


def read_file(file: Location) -> bytes:
    """Return a file's bytes, or of an oversized file just enough for `decode` to refuse it."""
    try:
        return file.read_bytes(MAX_BYTES + 1)
    except OSError as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be opened"
        raise ImageError(
            "unreadable", f"The file {cause}; check its path and its permissions."
        ) from None


def _decode_by_content(data: bytes) -> Radiograph:
    if is_dicom(data):  # first, because a DICOM preamble may be a TIFF header
        from raycxr.imaging.dicom import decode_dicom  # pydicom is slow to import

        return Radiograph(*decode_dicom(data))
    if format_name := raster_format(data):
        return Radiograph(decode_raster(data, format_name))
    raise ImageError(
        "unsupported",
        "The file is not a PNG, JPEG, TIFF or DICOM image; export it as one of these.",
    )


def _is_blank(pixels: np.ndarray) -> bool:
    """Whether all but 1% of the image, which a marker or a caption may take, is one grey."""
    levels = np.sort(sample(pixels), axis=None, kind="stable")
    outliers = len(levels) // 100
    return int(levels[-1 - outliers]) - int(levels[outliers]) < _MIN_CONTRAST
