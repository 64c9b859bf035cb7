"""One 8-bit picture, saved in the many forms that decode must read."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import putchunk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate


def picture(height=48, width=40):
    """A picture that no flip, turn or inversion leaves the same."""
    y, x = np.mgrid[:height, :width]
    grey = 170 * y / height + 60 * x / width + np.random.default_rng(0).uniform(0, 25, y.shape)
    return grey.astype(np.uint8)


def saved(image, format_name="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def with_bits(grey, bits):
    return np.rint(grey * ((2**bits - 1) / 255)).astype(np.uint16)


def as_rgb(grey):
    return np.dstack([grey] * 3)


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def lut(entries, first=0, bits=16, as_words=True):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first, bits])
    if as_words:
        table.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    else:
        table.add_new("LUTData", "US", [int(entry) for entry in entries])
    return [table]


def _unsigned(values, bits):
    return values.view(f"u{values.itemsize}") & (2**bits - 1)


_ENCODERS = {
    uid.JPEGBaseline8Bit: lambda values, bits: imagecodecs.jpeg8_encode(values, level=100),
    uid.JPEGExtended12Bit: lambda values, bits: imagecodecs.jpeg8_encode(
        values, level=100, bitspersample=12
    ),
    uid.JPEGLossless: lambda values, bits: imagecodecs.jpeg8_encode(
        _unsigned(values, bits), lossless=True, predictor=6, bitspersample=bits
    ),
    uid.JPEGLosslessSV1: lambda values, bits: imagecodecs.jpeg8_encode(
        _unsigned(values, bits), lossless=True, predictor=1, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda values, bits: imagecodecs.jpegls_encode(_unsigned(values, bits)),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(
        values, codecformat="j2k", reversible=True, bitspersample=bits
    ),
}


def dicom_dataset(values, syntax=uid.ExplicitVRLittleEndian, bits=None, **tags):
    bits = bits or 8 * values.itemsize
    dataset = item(
        SOPClassUID=uid.DigitalXRayImageStorageForPresentation,
        SOPInstanceUID="1.2.3.4",
        Modality="DX",
        Rows=values.shape[0],
        Columns=values.shape[1],
        SamplesPerPixel=1 if values.ndim == 2 else 3,
        PhotometricInterpretation="MONOCHROME2" if values.ndim == 2 else "RGB",
        PlanarConfiguration=0,
        BitsAllocated=8 * values.itemsize,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(values.dtype.kind == "i"),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax in _ENCODERS:
        dataset.PixelData = encapsulate([_ENCODERS[syntax](values, bits)], fragments_per_frame=2)
    elif syntax == uid.RLELossless:
        dataset.compress(syntax, values, encoding_plugin="pydicom", generate_instance_uid=False)
    else:
        order = "<" if syntax.is_little_endian else ">"
        dataset.PixelData = values.astype(values.dtype.newbyteorder(order)).tobytes()
    dataset.update(item(**tags))
    return dataset


def written(dataset, **options):
    file = io.BytesIO()
    dataset.save_as(file, **(options or {"enforce_file_format": True}))
    return file.getvalue()


def dicom(values, syntax=uid.ExplicitVRLittleEndian, bits=None, **tags):
    return written(dicom_dataset(values, syntax, bits, **tags))


def _twelve(values, syntax=uid.ExplicitVRLittleEndian, **tags):
    return dicom(values, syntax, 12, **{"WindowCenter": 2048, "WindowWidth": 4096, **tags})


def _signed(grey, syntax):
    return _twelve(with_bits(grey, 12).astype(np.int16) - 2048, syntax, WindowCenter=0)


def _palette(grey):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[grey])
    image.putpalette(np.repeat(order, 3).tobytes())
    return image


def _dicom_palette(grey):
    dataset = dicom_dataset(255 - grey, PhotometricInterpretation="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        entries = (np.arange(255, -1, -1) * 257).astype("<u2").tobytes()
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries)
    return written(dataset)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def _white_is_zero(values):
    return imagecodecs.tiff_encode(values, photometric="miniswhite")


_SYNTAXES = {
    "implicit": uid.ImplicitVRLittleEndian,
    "explicit": uid.ExplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "rle": uid.RLELossless,
    "jpeg-lossless": uid.JPEGLossless,
    "jpeg-lossless-sv1": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000Lossless,
}
_RAMP = np.arange(4096)

LOSSLESS_FORMS = {
    "png": saved,
    "png-rgb": lambda grey: saved(as_rgb(grey)),
    "png-rgba": lambda grey: saved(Image.fromarray(grey).convert("RGBA")),
    "png-grey-alpha": lambda grey: saved(Image.fromarray(grey).convert("LA")),
    "png-palette": lambda grey: saved(_palette(grey)),
    "png-16": lambda grey: saved(with_bits(grey, 16)),
    "png-12-in-16": lambda grey: saved(with_bits(grey, 12)),
    "png-12-shifted": lambda grey: saved(grey.astype(np.uint16) << 4),
    "png-8-in-16": lambda grey: saved(grey.astype(np.uint16)),
    "png-rgb-16": lambda grey: cv2.imencode(".png", as_rgb(with_bits(grey, 16)))[1].tobytes(),
    "png-rgb-12": lambda grey: cv2.imencode(".png", as_rgb(with_bits(grey, 12)))[1].tobytes(),
    "png-turned": lambda grey: saved(np.rot90(grey), exif=exif(6)),
    "png-16-turned": lambda grey: saved(np.rot90(with_bits(grey, 16), -1), exif=exif(8)),
    "tiff": lambda grey: saved(grey, "TIFF"),
    "tiff-lzw-rgb": lambda grey: saved(as_rgb(grey), "TIFF", compression="tiff_lzw"),
    "tiff-palette": lambda grey: saved(_palette(grey), "TIFF"),
    "tiff-16": lambda grey: saved(with_bits(grey, 16), "TIFF", compression="tiff_deflate"),
    "tiff-12-big-endian": lambda grey: saved(with_bits(grey, 12).astype(">u2"), "TIFF"),
    "tiff-rgb-12": lambda grey: cv2.imencode(".tif", as_rgb(with_bits(grey, 12)))[1].tobytes(),
    "tiff-white-is-zero": lambda grey: _white_is_zero(255 - grey),
    "tiff-16-white-is-zero": lambda grey: _white_is_zero(65535 - with_bits(grey, 16)),
    "tiff-turned": lambda grey: saved(np.rot90(grey), "TIFF", exif=exif(6)),
    "dicom-8": dicom,
    "dicom-rgb": lambda grey: dicom(as_rgb(grey)),
    "dicom-palette": _dicom_palette,
    "dicom-16": lambda grey: dicom(with_bits(grey, 16), WindowCenter=32768, WindowWidth=65536),
    "dicom-no-preamble": lambda grey: written(Dataset(dicom_dataset(grey)), implicit_vr=True),
    "dicom-monochrome1": lambda grey: _twelve(
        4095 - with_bits(grey, 12), PhotometricInterpretation="MONOCHROME1"
    ),
    "dicom-monochrome1-inverse": lambda grey: _twelve(
        4095 - with_bits(grey, 12),
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape="INVERSE",
    ),
    "dicom-inverse": lambda grey: _twelve(
        4095 - with_bits(grey, 12), PresentationLUTShape="INVERSE"
    ),
    "dicom-overlay-in-high-bits": lambda grey: _twelve(with_bits(grey, 12) | 0x8000),
    "dicom-rescaled": lambda grey: _twelve(
        with_bits(grey, 12),
        RescaleSlope=2,
        RescaleIntercept=-4096,
        WindowCenter=0,
        WindowWidth=8192,
    ),
    "dicom-several-windows": lambda grey: _twelve(
        with_bits(grey, 12), WindowCenter=[2048, 500], WindowWidth=[4096, 100]
    ),
    "dicom-modality-lut": lambda grey: _twelve(
        4095 - with_bits(grey, 12), ModalityLUTSequence=lut(_RAMP[::-1])
    ),
    "dicom-voi-lut-before-window": lambda grey: _twelve(
        with_bits(grey, 12), VOILUTSequence=lut(_RAMP * 16), WindowWidth=10
    ),
    "dicom-voi-lut-8-bit": lambda grey: dicom(
        with_bits(grey, 12) + 100, VOILUTSequence=lut(_RAMP // 16, 100, 8, as_words=False)
    ),
    **{
        f"dicom-{name}": lambda grey, syntax=syntax: _twelve(with_bits(grey, 12), syntax)
        for name, syntax in _SYNTAXES.items()
    },
    **{
        f"dicom-signed-{name}": lambda grey, syntax=syntax: _signed(grey, syntax)
        for name, syntax in _SYNTAXES.items()
    },
}
LOSSY_FORMS = {
    "jpeg": lambda grey: saved(grey, "JPEG", quality=100),
    "jpeg-rgb-progressive": lambda grey: saved(as_rgb(grey), "JPEG", quality=100, progressive=True),
    "jpeg-turned": lambda grey: saved(np.rot90(grey), "JPEG", quality=100, exif=exif(6)),
    "dicom-jpeg": lambda grey: dicom(grey, uid.JPEGBaseline8Bit),
    "dicom-jpeg-12": lambda grey: _twelve(with_bits(grey, 12), uid.JPEGExtended12Bit),
}
FORMS = LOSSLESS_FORMS | LOSSY_FORMS


def interlaced_png(pixels):
    """Adam7, which none of the libraries here can write."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    rows = [
        b"\0" + row.tobytes()
        for top, left, down, across in [*passes, (1, 0, 2, 1)]
        for row in pixels[top::down, left::across]
    ]
    file = io.BytesIO(b"\x89PNG\r\n\x1a\n")
    file.seek(0, io.SEEK_END)
    putchunk(file, b"IHDR", struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 0, 0, 0, 1))
    putchunk(file, b"IDAT", zlib.compress(b"".join(rows)))
    putchunk(file, b"IEND")
    return file.getvalue()
