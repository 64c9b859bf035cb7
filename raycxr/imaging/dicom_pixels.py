"""The stored values of a DICOM image, in any transfer syntax.

Compressed pixels go to imagecodecs. Of pydicom's own plugins, GDCM aborts the whole process on some
damaged files and cannot read 12-bit JPEG, and pylibjpeg's decoders are under the GPL or panic.
"""

import struct
from itertools import pairwise

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.pixels import pixel_array

from raycxr.imaging.errors import ImageError, damaged
from raycxr.imaging.jpeg import END_OF_IMAGE, decode_strictly, read_frame

_JPEG_2000_START = b"\xff\x4f\xff\x51"
_RLE_PADDING = 128  # some writers let a segment's last run go past the image
_MAX_TILES = 4096  # the decoder sets memory aside for each tile that the header claims


def stored_values(dataset: Dataset) -> np.ndarray:
    """Return height x width values, or height x width x 3 in RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.SamplesPerPixel not in (1, 3) or dataset.BitsAllocated not in (8, 16, 32):
        raise _unsupported()
    if syntax in uid.UncompressedTransferSyntaxes:
        return pixel_array(dataset, index=0)
    if syntax == uid.RLELossless:
        values = _without_chroma(_decode_rle(_fragments(dataset), dataset), dataset)
    elif syntax in uid.JPEGTransferSyntaxes:
        values = _decode_jpeg(_codestream(dataset), dataset)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = _without_chroma(_decode_jpeg_ls(_codestream(dataset), dataset), dataset)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        values = _without_chroma(_decode_jpeg_2000(_codestream(dataset), dataset), dataset)
    else:
        raise _unsupported()
    return _signed(values, dataset.BitsStored) if dataset.PixelRepresentation else values


def _unsupported() -> ImageError:
    return ImageError(
        "unsupported",
        "The DICOM pixels are in an encoding that is not read; export it uncompressed.",
    )


def _fragments(dataset: Dataset) -> bytes:
    start = 8 + 4 * len(parse_basic_offsets(dataset.PixelData))
    return b"".join(generate_fragments(dataset.PixelData[start:]))


def _codestream(dataset: Dataset) -> bytes:
    stream = _fragments(dataset)
    # Decoders paint what is missing grey, and say nothing.
    if END_OF_IMAGE not in stream:
        raise damaged()
    return stream[: stream.rindex(END_OF_IMAGE) + len(END_OF_IMAGE)]  # without any padding


def _check_same_shape(shape: tuple[int, ...], dataset: Dataset) -> None:
    """The limits were checked against the tags, so the codestream must claim no other size."""
    if shape != (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel):
        raise damaged()


def _decode_rle(stream: bytes, dataset: Dataset) -> np.ndarray:
    """Each byte of each sample is a segment in PackBits, the most significant first."""
    count, *starts = struct.unpack_from("<16I", stream)
    width, pixels = dataset.BitsAllocated // 8, dataset.Rows * dataset.Columns
    if count != width * dataset.SamplesPerPixel:
        raise damaged()
    values = np.zeros((dataset.SamplesPerPixel, pixels), f"u{width}")
    for number, (start, end) in enumerate(pairwise([*starts[:count], len(stream)])):
        plane = imagecodecs.packbits_decode(stream[start:end], out=pixels + _RLE_PADDING)
        values[number // width] <<= 8
        values[number // width] |= np.frombuffer(plane, np.uint8, pixels)
    values &= 2**dataset.BitsStored - 1
    image = values.T.reshape(dataset.Rows, dataset.Columns, -1)
    return image[..., 0] if dataset.SamplesPerPixel == 1 else image


def _decode_jpeg(stream: bytes, dataset: Dataset) -> np.ndarray:
    _check_same_shape(read_frame(stream).shape, dataset)
    decode_strictly(stream)
    if dataset.PhotometricInterpretation == "RGB" and b"JFIF" not in stream[:32]:
        # With no marker to say so, the decoder would take the samples for luma and chroma.
        return imagecodecs.jpeg8_decode(stream, colorspace="RGB", outcolorspace="RGB")
    return imagecodecs.jpeg8_decode(stream)


def _decode_jpeg_ls(stream: bytes, dataset: Dataset) -> np.ndarray:
    _check_same_shape(read_frame(stream).shape, dataset)
    return imagecodecs.jpegls_decode(stream)


def _decode_jpeg_2000(stream: bytes, dataset: Dataset) -> np.ndarray:
    stream = stream[stream.index(_JPEG_2000_START) :]  # some writers wrap it in a JP2 file
    right, bottom, left, top, tile_width, tile_height, _, _, samples = struct.unpack_from(
        ">8IH", stream, 8
    )
    _check_same_shape((bottom - top, right - left, samples), dataset)
    if (right // tile_width) * (bottom // tile_height) > _MAX_TILES:
        raise damaged()
    return imagecodecs.jpeg2k_decode(stream)


def _without_chroma(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    return values[..., 0] if dataset.PhotometricInterpretation.startswith("YBR_FULL") else values


def _signed(values: np.ndarray, bits: int) -> np.ndarray:
    """Most codecs know no sign, and hand back two's complement in the stored bits."""
    if values.dtype.kind == "i":
        return values
    unused = 32 - bits
    return values.astype(np.int32) << unused >> unused
