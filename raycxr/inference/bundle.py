"""A bundle is a folder with all that a prediction needs, and nothing of any one patient."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, ValidationError, model_validator

from raycxr.errors import InputError
from raycxr.imaging.decode import PIXEL_RULE
from raycxr.inference.calibration import OperatingPoint
from raycxr.inference.out_of_distribution import OodDetector
from raycxr.inference.precision_gate import Gate
from raycxr.inference.settings import ThresholdRule
from raycxr.models.settings import ModelSettings, untrusted_code
from raycxr.runtimes.precision import FULL_PRECISION, Precision
from raycxr.settings import Settings
from raycxr.storage import DamagedFileError, Location, PathInput, fingerprint
from raycxr.storage.hub import hub_file

BUNDLE_FORMAT = 2
MANIFEST = "bundle.json"
MODEL_CARD = "README.md"  # as the hub names it; no answer depends on it
HUB = "hf://"
WeightsName = Annotated[str, Field(pattern=r"^weights/\w[\w.-]*$")]  # so never outside the bundle


class Member(Settings):
    id: str  # unique in the bundle; it names the member in reports and answers
    size: int
    files: dict[str, str]  # by part: "trunk", "head", and any other form of the trunk
    model: ModelSettings | None = None  # where it differs from the manifest's

    @model_validator(mode="before")
    @classmethod
    def _format_1_names_members_by_size(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"id": str(fields.get("size")), **fields}


class Validated(Settings):
    """What calibration and thresholds were fitted on."""

    layout: str = "table"
    images: int = 0
    patients: int = 0
    positives: dict[str, int] = {}  # noqa: RUF012 - pydantic copies defaults
    positive_patients: dict[str, int] = {}  # noqa: RUF012
    target_sensitivity: float | None = None
    threshold_rule: ThresholdRule = "empirical"  # the only rule of format 1
    # Outputs with too few cases here, which have the operating point of the bundle before this one.
    not_refitted: list[str] = []  # noqa: RUF012


class ScoreSummary(Settings):
    """How the validation images scored for one finding: the reference for drift monitoring."""

    positive_rate: float | None  # the share at or above the threshold, if there is one
    deciles: list[float]  # the nine inner ones, of the calibrated probability


class Fit(Settings):
    """What validation gave for one precision of the trunks."""

    points: dict[str, OperatingPoint]
    weights: dict[str, float] = {}  # noqa: RUF012 - of the members, by id; without any, all are equal
    auc: dict[str, float | None] = {}  # noqa: RUF012 - the mean, of "ensemble" and of each member
    abstention: OodDetector | None = None  # None where validation had too few images
    scores: dict[str, ScoreSummary] = {}  # noqa: RUF012


class Manifest(Settings):
    format_version: int = BUNDLE_FORMAT
    outputs: list[str]
    members: list[Member]  # the smallest size first
    model: ModelSettings
    pixel_rule: int = PIXEL_RULE
    pca_components: int | None = None
    precision: Precision = FULL_PRECISION  # the one to use where the machine can
    fits: dict[Precision, Fit]
    gate: Gate | None = None  # where a reduced precision was tried
    validated: Validated = Validated()
    weights_licence: str | None = None
    recipe: dict[str, Any] = {}  # noqa: RUF012
    started_from: str | None = None  # the id of the bundle that was fine-tuned or calibrated
    checksums: dict[WeightsName, str]


@dataclass(frozen=True)
class Bundle:
    folder: Location
    manifest: Manifest
    on_hub: tuple[str, str] | None = None  # its repository and commit; `folder` is then a cache

    @classmethod
    def open(cls, where: PathInput) -> Bundle:
        """Open a bundle, a run's bundle, or `hf://OWNER/NAME`. No code that it names is run."""
        if str(where).startswith(HUB):
            return cls._from_hub(str(where))
        given = Location.of(where)
        folder = next((it for it in (given, given / "bundle") if (it / MANIFEST).exists()), None)
        if folder is None:
            raise InputError(f"{given} is no bundle and no finished run; give the --out of a run.")
        damaged = DamagedFileError(f"{folder / MANIFEST} is damaged or was edited; copy it again.")
        try:
            content = dict((folder / MANIFEST).read_json())
            if content["format_version"] > BUNDLE_FORMAT or content["pixel_rule"] > PIXEL_RULE:
                raise InputError(f"The bundle {folder} is from a newer raycxr; upgrade to use it.")
            if content.pop("checksum") != fingerprint(content):
                raise damaged
            return cls(folder, Manifest(**content))
        except DamagedFileError, ValueError, TypeError, KeyError, ValidationError:
            raise damaged from None

    @classmethod
    def _from_hub(cls, address: str) -> Bundle:
        repository, _, revision = address.removeprefix(HUB).rstrip("/").partition("@")
        if not (file := hub_file(repository, MANIFEST, revision or None)):
            raise InputError(f"{address} has no {MANIFEST}, so it is no bundle of raycxr.")
        return replace(cls.open(file.parent), on_hub=(repository, file.parent.name))

    @property
    def address(self) -> str:
        """What opens this very bundle on another machine."""
        return HUB + "@".join(self.on_hub) if self.on_hub else str(self.folder)

    def own_code(self) -> set[str]:
        """Name the user's own functions that build the trunks."""
        models = [self.manifest.model, *map(self.model_of, self.members)]
        return {model.architecture for model in models if model.is_own_code}

    def ready_to_run(self, trust_code: bool) -> Bundle:
        """Check the weights, and import the user's own code that builds the trunks, if any."""
        self.verify()
        return self.with_own_code(trust_code)

    def with_own_code(self, trust_code: bool) -> Bundle:
        """The same without the check, for a caller that can wait until each file is read."""
        if not (names := self.own_code()):
            return self
        if not trust_code:
            raise untrusted_code(", ".join(sorted(names)))
        members = [
            it.model_copy(update={"model": it.model and it.model.with_own_code()})
            for it in self.members
        ]
        return self.with_changes(model=self.manifest.model.with_own_code(), members=members)

    @property
    def id(self) -> str:
        """Changes with anything that could change an answer, and not with a new release."""
        # The versions' defaults rise with releases, so neither may be judged by its default.
        apart: Any = dict.fromkeys(("recipe", "started_from", "format_version", "pixel_rule"), True)
        apart["members"] = {"__all__": {"id"}}
        content = self.manifest.model_dump(mode="json", exclude=apart, exclude_defaults=True)
        return fingerprint([content, self.manifest.pixel_rule])[:6]

    @property
    def members(self) -> list[Member]:
        return self.manifest.members

    @property
    def sizes(self) -> list[int]:
        """The sizes that an image is needed at. Several members may share one."""
        return sorted({member.size for member in self.members})

    def member(self, member_id: str) -> Member:
        return {member.id: member for member in self.members}[member_id]

    def model_of(self, member: Member) -> ModelSettings:
        return member.model or self.manifest.model

    def read(self, name: str) -> bytes:
        file = self.folder / name
        if self.on_hub:  # each machine fetches into its own cache
            file = Location.of(hub_file(self.on_hub[0], name, self.on_hub[1]) or file)
        data = file.read_bytes() if file.exists() else b""
        if hashlib.sha256(data).hexdigest() != self.manifest.checksums[name]:
            raise DamagedFileError(f"{file} is missing or damaged; copy the bundle again.")
        return data

    def verify(self) -> None:
        for name in self.manifest.checksums:
            self.read(name)

    def with_only(self, ids: Collection[str]) -> Bundle:
        members = [it for it in self.members if it.id in ids]
        files = {name for member in members for name in member.files.values()}
        checksums = {name: it for name, it in self.manifest.checksums.items() if name in files}
        return self.with_changes(members=members, checksums=checksums)

    def with_changes(self, **changes: Any) -> Bundle:
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    def copied_to(self, folder: Location) -> Bundle:
        """Copy the weights. The copy is no bundle until it is published."""
        for name in self.manifest.checksums:
            (folder / name).write_bytes(self.read(name))
        return Bundle(folder, self.manifest)

    def publish(self) -> None:
        """Write the manifest, which switches the folder to this bundle in one step."""
        content = {**self.manifest.model_dump(mode="json"), "format_version": BUNDLE_FORMAT}
        (self.folder / MODEL_CARD).remove()  # it describes the bundle before; the report writes one
        (self.folder / MANIFEST).write_json({**content, "checksum": fingerprint(content)})
        for name in self.folder.files():
            if name.startswith("weights/") and name not in self.manifest.checksums:
                (self.folder / name).remove()


def manifest_stamp(where: PathInput) -> list[tuple[str, int | None, int | None]]:
    """Return what changes when a bundle is published there, without reading one."""
    if str(where).startswith(HUB):
        return []  # the hub is not followed
    given = Location.of(where)
    files = given.fs.get_file_info([(it / MANIFEST).path for it in (given, given / "bundle")])
    return [(it.path, it.mtime_ns, it.size) for it in files]


def add_file(folder: Location, name: str, data: bytes, checksums: dict[str, str]) -> str:
    """Store weights under their checksum: members share equal files, and none is overwritten."""
    checksum = hashlib.sha256(data).hexdigest()
    path = f"weights/{checksum[:12]}-{name}"
    if path not in checksums:
        (folder / path).write_bytes(data)
        checksums[path] = checksum
    return path
