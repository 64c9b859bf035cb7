"""PNG, JPEG and TIFF."""

import functools
import io
import logging

import cv2
import kornia_rs
import numpy as np
from PIL import (
    ExifTags,
    Image,
    ImageFile,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
)

from raycxr.imaging.errors import check_shape, damaged
from raycxr.imaging.grey import deep_to_grey, luminance
from raycxr.imaging.jpeg import decode_strictly

# Image.open would warn of a large image before we can refuse it, and take a camera's preview in a
# JPEG for a second frame.
_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
}
_PNG_CHUNKS_AT, _PNG_BIT_DEPTH_AT = 8, 24
# These may turn or mask the stored pixels. Text can hold an orientation too.
_ALTERING_CHUNKS = {b"eXIf", b"tEXt", b"zTXt", b"iTXt", b"tRNS", b"acTL"}
_PLAIN_PNG_MODES = {"L": "mono", "RGB": "rgb", "RGBA": "rgba"}  # as Pillow and kornia name them
_WHITE_IS_ZERO = 0


def decode_raster(data: bytes, format_name: str) -> np.ndarray:
    _silence_pillow()
    image = _READERS[format_name](io.BytesIO(data))
    check_shape(image.height, image.width, getattr(image, "n_frames", 1))
    if format_name == "PNG":
        # Decoding skips the checksums.
        chunks = PngImagePlugin.ChunkStream(io.BytesIO(data[_PNG_CHUNKS_AT:])).verify()
        mode = _PLAIN_PNG_MODES.get(image.mode)
        if mode and _bits(image, data) == 8 and _ALTERING_CHUNKS.isdisjoint(chunks):
            # The usual radiograph, which this decodes twice as fast as Pillow or libpng.
            levels = kornia_rs.io.decode_image_png_u8(data, image.size[::-1], mode)
            return levels[..., 0] if image.mode == "L" else _shallow(Image.fromarray(levels))
    if format_name == "JPEG":
        grey = decode_strictly(data)
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if grey is not None and image.mode == "L" and is_upright:
            return grey
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if _bits(image, data) > 8:
        return _deep_colour(data)
    ImageOps.exif_transpose(image, in_place=True)
    return _shallow(image)


@functools.cache
def _silence_pillow() -> None:
    """At the debug level Pillow logs each TIFF tag, and a description may name the patient."""
    logging.getLogger(TiffImagePlugin.__name__).setLevel(logging.INFO)


def _bits(image: Image.Image, data: bytes) -> int:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))))
    return data[_PNG_BIT_DEPTH_AT] if image.format == "PNG" else 8


def _shallow(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:  # the colour under a transparent pixel is arbitrary
        grey, alpha = image.convert("RGBA").convert("LA").split()
        image = Image.composite(grey, Image.new("L", image.size), alpha)
    return np.array(image if image.mode == "L" else image.convert("L"))


def _deep_grey(image: Image.Image) -> np.ndarray:
    # Pillow inverts such a TIFF only up to 8 bits.
    is_inverted = (
        isinstance(image, TiffImagePlugin.TiffImageFile)
        and image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    )
    ImageOps.exif_transpose(image, in_place=True)
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise damaged()
    grey = deep_to_grey(values)
    return 255 - grey if is_inverted else grey


def _deep_colour(data: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of colour samples, which leaves 16 levels of 12 bits."""
    rgb = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if rgb is None:
        raise damaged()
    return deep_to_grey(luminance(rgb))
