"""The deployment that turns an upload into the members' inputs. A hostile file meets only this."""

import asyncio
import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2

from raycxr.imaging.decode import ImageError, decode
from raycxr.imaging.formats import is_dicom
from raycxr.inference.combining import prepare
from raycxr.serving.answering import preview
from raycxr.serving.messages import Decoded, Decoding, Identity, Unable, Undecoded

_UID = re.compile(r"[0-9.]{1,64}")


class Decoder:
    def __init__(self) -> None:
        cv2.setNumThreads(1)
        self._thread = ThreadPoolExecutor(1)  # bounds the memory, and keeps the event loop free

    async def ready(self) -> None:
        """Answering is the sign."""

    async def decode(self, data: bytes | Path, wanted: Decoding) -> Decoded | Undecoded | Unable:
        """A path is of a file in the PACS spool, which spares copying it through the gateway."""
        return await asyncio.wrap_future(self._thread.submit(_decode, data, wanted))


def _decode(given: bytes | Path, wanted: Decoding) -> Decoded | Undecoded | Unable:
    try:
        data = given.read_bytes() if isinstance(given, Path) else given
    except OSError:
        return Unable("The decoder cannot see the spool, so images are sent to it instead.")
    identity = _identify(data) if wanted.with_identity else None
    try:
        radiograph = decode(data)
    except ImageError as error:
        return Undecoded(error.kind, error.reason, identity)
    pixels = radiograph.pixels
    return Decoded(
        squares=prepare(pixels, wanted.sizes, wanted.pca_components),
        shape=pixels.shape,
        tags=radiograph.tags.without_ids(),
        picture=preview(pixels) if wanted.with_picture else None,
        identity=identity,
    )


def _identify(data: bytes) -> Identity:
    """Take only what has the form of a UID, so that no name gets into the audit record."""
    uids: list[str | None] = [None, None]
    if is_dicom(data):
        from raycxr.imaging.dicom import read_header  # pydicom is slow to import

        with suppress(Exception):  # a damaged header gives no UIDs
            header = read_header(data)
            texts = (str(header.get(it, "")) for it in ("SOPInstanceUID", "StudyInstanceUID"))
            uids = [text if _UID.fullmatch(text) else None for text in texts]
    return Identity(image=uids[0] or hashlib.sha256(data).hexdigest(), study=uids[1])
