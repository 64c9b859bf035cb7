"""Know a file by its first bytes: suffixes are often wrong or missing."""

SIGNATURE_BYTES = 132

_RASTER_SIGNATURES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}


def is_dicom(start: bytes) -> bool:
    """Old archives leave out the preamble, and begin with an element of group 2 or 8."""
    return start[128:132] == b"DICM" or (
        start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0"
    )


def raster_format(start: bytes) -> str | None:
    """Return Pillow's name for the format."""
    return next((name for name, it in _RASTER_SIGNATURES.items() if start.startswith(it)), None)
