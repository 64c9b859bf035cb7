"""What becomes of an object that a PACS sends, by either transport."""

from dataclasses import dataclass

from pydicom import Dataset
from pydicom.uid import UID

from raycxr.imaging.dicom import read_header
from raycxr.imaging.errors import MAX_BYTES
from raycxr.pacs.notices import Notices
from raycxr.pacs.spool import Spool, SpoolFullError
from raycxr.storage import StorageError

MANUFACTURER = "raycxr"
# An image above the decoder's limit still gets a result that says so. Above this, it is cut off.
LARGEST_OBJECT = 2 * MAX_BYTES
SUCCESS, OUT_OF_RESOURCES, MISMATCH, NOT_UNDERSTOOD = 0x0000, 0xA700, 0xA900, 0xC000


@dataclass(frozen=True)
class Instance:
    """The tags that place an object. One that is missing is empty."""

    sop_class: str = ""
    uid: str = ""
    series: str = ""
    study: str = ""
    is_image_to_read: bool = False  # not a report or the like, and no result of ours

    @classmethod
    def of(cls, header: Dataset) -> Instance:
        keywords = "SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"
        sop_class, uid, series, study = (str(header.get(it) or "") for it in keywords)
        name = UID(sop_class).name
        is_image = "Image Storage" in name if name != sop_class else "Rows" in header
        is_ours = header.get("Manufacturer") == MANUFACTURER
        return cls(sop_class, uid, series, study, is_image and not is_ours)

    @property
    def can_be_referenced(self) -> bool:
        return bool(self.sop_class and self.uid and self.study)


def identify(data: bytes) -> Instance:
    try:
        return Instance.of(read_header(data))
    except Exception:  # parsers raise almost anything on bad bytes
        return Instance()


@dataclass(frozen=True)
class Intake:
    spool: Spool
    notice: Notices

    def take(self, data: bytes, only_study: str | None = None) -> tuple[Instance, int]:
        """Return the object's tags and a DICOM status. After success, an image cannot be lost."""
        instance = identify(data)
        if not instance.can_be_referenced:
            self.notice("Refused an object that is damaged or lacks its UIDs.")
            return instance, NOT_UNDERSTOOD
        if only_study not in (None, instance.study):
            return instance, MISMATCH
        try:
            if instance.is_image_to_read:
                self.spool.add(instance.study, instance.uid, data)
        except SpoolFullError:
            self.notice(
                "The spool is full, so images are refused until results are delivered; its limit "
                "is the setting spool_megabytes."
            )
            return instance, OUT_OF_RESOURCES
        except OSError, StorageError:
            self.notice(
                f"Cannot write to {self.spool.folder}, so images are refused; check its disk."
            )
            return instance, OUT_OF_RESOURCES
        return instance, SUCCESS
