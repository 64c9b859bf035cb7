"""A source is a folder of images with labels. Its catalogue has a row for each labelled file."""

import gc
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd

from raycxr.errors import InputError
from raycxr.progress import some_of
from raycxr.sources import dataframes
from raycxr.sources.boxes import boxes_on
from raycxr.sources.columns import ACCESSION, IMAGE, STUDY, findings_in
from raycxr.sources.copies import MASK, SECOND_COPY
from raycxr.sources.files import ImageFiles, check_unpacked, find_images
from raycxr.sources.joining import source_names, stack_rows
from raycxr.sources.label_table import NAME, WORKING_COLUMNS, LabelTable, where
from raycxr.sources.labelling import (
    IGNORED,
    NO_LABEL_ROW,
    check_class_folders,
    label_images,
    unused_folders,
    usable_images,
)
from raycxr.sources.labels_alone import read_labels
from raycxr.sources.layouts import joined_name, read_layout
from raycxr.sources.listing import Listing
from raycxr.sources.matching import ends, path_key, read_tags
from raycxr.sources.patients import check_patients_can_be_known, complete_rows
from raycxr.sources.reading import Reading
from raycxr.sources.settings import SourceSettings
from raycxr.sources.split_lists import with_split_folders
from raycxr.storage import Location, Stamp, fingerprint

__all__ = [
    "Catalogue",
    "SourceSettings",
    "complete_rows",
    "describe",
    "find_images",
    "read_labels",
    "read_source",
    "read_sources",
]

type Source = Location | pd.DataFrame
_MOST_COLUMNS_SHOWN = 40


@dataclass(frozen=True)
class Catalogue:
    rows: pd.DataFrame  # the index's columns, but for those that come from the pixels
    missing: list[str]  # names in the table that fit no file
    left_out: dict[str, list[str]]  # files by reason; none of them is a fault
    notes: dict[str, int]  # how many cells were read in a way that the user should know of
    unused: dict[str, list[str]]  # columns, tables, lists and folders that played no part
    layout: str  # `layouts.layouts_in` tells what it means
    fingerprint: str  # of the labels, the settings and the files' names and sizes
    files: ImageFiles
    stamps: dict[str, Stamp]  # the size and time of each image's file
    read_boxes: Callable[[], pd.DataFrame]

    @cached_property
    def boxes(self) -> pd.DataFrame:
        """A row for each box around a finding. To place them may take reading DICOM headers."""
        return self.read_boxes()


def describe(rows: pd.DataFrame, unused: Mapping[str, list[str]]) -> list[str]:
    """Return the lines that tell a user what was read, and what was not."""
    return [f"Findings: {', '.join(findings_in(rows.columns))}", *describe_unused(unused)]


def describe_unused(unused: Mapping[str, list[str]]) -> list[str]:
    lines = []
    for kind, names in unused.items():
        is_short = "columns" in kind and len(names) <= _MOST_COLUMNS_SHOWN
        hint = " (source.label_columns makes findings of them)" if "yes-or-no" in kind else ""
        lines.append(f"Unused {kind}: {', '.join(names) if is_short else some_of(names)}{hint}")
    return lines


def read_sources(data: Sequence[Source], settings: SourceSettings, ask: bool = True) -> Catalogue:
    """Read one source, or several into one catalogue."""
    names = source_names(data)
    if unknown := settings.per_source.keys() - set(names):
        raise InputError(
            f"source.per_source names '{min(unknown)}', which is no source; the sources are "
            f"{', '.join(names)}."
        )
    if len(data) == 1:
        return read_source(data[0], settings.of_source(names[0]), ask)
    _check_apart(data, settings)
    parts, problems = {}, []
    for name, source in zip(names, data, strict=True):
        try:
            parts[name] = read_source(source, settings.of_source(name), ask)
        except InputError as error:
            # The settings that it suggests are for this source alone.
            own = "" if "." in name else f"per_source.{name}."
            text = str(error).replace("--set source.", f"--set source.{own}")
            problems.append(f"In {name}: " + text.replace("--set 'source.", f"--set 'source.{own}"))
    if problems:
        raise InputError("\n".join(problems))
    return _joined(parts)


def read_source(source: Source, settings: SourceSettings, ask: bool = True) -> Catalogue:
    """Join a source's labels to its files, and decode none of them.

    Without `ask`, what could be read in two ways does not stop the reading, and is left unused.
    """
    reading = Reading(settings)
    with _garbage_collector_paused(), reading.stopping_on_problems(ask):
        is_folder = isinstance(source, Location)
        listing = (
            Listing.of_folder(source, reading)
            if is_folder
            else dataframes.listing_of(source, reading)
        )
        return _read(listing)


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """It would spend a fifth of the time searching millions of small lists for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(listing: Listing) -> Catalogue:
    reading, folder = listing.reading, listing.folder
    all_images = listing.images
    listing.images, left_out = usable_images(listing)
    if not listing.images:
        check_unpacked(listing.files)
        raise InputError(f"{folder} holds no images; give the folder that does.")
    layout, table = read_layout(listing)
    tags = {} if table.join_by == "path" else read_tags(folder, listing.images, table.join_by)
    labelled = label_images(table, listing.images, tags, listing)
    ignored = {end for image in left_out[IGNORED] for end in ends(path_key(image))}
    missing = [name for name in labelled.missing if path_key(name) not in ignored]
    if len(missing) > (len(labelled.rows) + len(missing)) / 100:
        check_unpacked(listing.files)
    if labelled.rows.empty:
        raise _nothing_matches(table, listing.images[0])
    rows = labelled.rows
    if not layout.has_public_ids and not listing.chosen:
        check_class_folders(rows, listing)
    if not listing.names_are_paths and not layout.has_public_ids:
        rows = with_split_folders(rows, reading)
    check_patients_can_be_known(rows, folder, reading)
    rows = rows.drop(columns=WORKING_COLUMNS)
    left_out |= labelled.left_out
    others = [it for why in (NO_LABEL_ROW, MASK, SECOND_COPY, IGNORED) for it in left_out[why]]
    listing.record_unused()
    reading.pass_over("folders", unused_folders(rows[IMAGE].tolist(), others))
    stamps = {image: listing.files[image] for image in all_images}
    return Catalogue(
        rows=rows,
        missing=missing,
        left_out={reason: names for reason, names in left_out.items() if names},
        notes=dict(reading.notes),
        unused=reading.unused,
        layout=layout.name,
        fingerprint=_fingerprint(rows, missing, stamps, reading.settings),
        files=ImageFiles({"": folder}),
        stamps=stamps,
        read_boxes=partial(boxes_on, table.boxes, rows[IMAGE], folder),
    )


def _check_apart(data: Sequence[Source], settings: SourceSettings) -> None:
    if settings.labels:
        raise InputError(
            "--labels names one table, and there are several sources; use --set "
            "source.per_source.NAME.labels=TABLE, where NAME is the source's folder."
        )
    folders = sorted(f"{it}/" for it in data if isinstance(it, Location))
    for outer, inner in zip(folders, folders[1:], strict=False):  # noqa: RUF007
        if inner.startswith(outer):
            raise InputError(f"{inner} is part of the source {outer}; give only one of the two.")


def _joined(parts: dict[str, Catalogue]) -> Catalogue:
    left_out: dict[str, list[str]] = {}
    unused: dict[str, list[str]] = {}
    for name, part in parts.items():
        for reason, images in part.left_out.items():
            left_out.setdefault(reason, []).extend(f"{name}/{image}" for image in images)
        unused |= {f"{kind} of {name}": names for kind, names in part.unused.items()}

    def read_boxes() -> pd.DataFrame:
        boxes = (it.boxes.assign(**{IMAGE: f"{n}/" + it.boxes[IMAGE]}) for n, it in parts.items())
        return pd.concat(boxes, ignore_index=True).infer_objects()

    return Catalogue(
        rows=stack_rows({name: (it.rows, it.layout) for name, it in parts.items()}),
        missing=[f"{name}/{image}" for name, it in parts.items() for image in it.missing],
        left_out=left_out,
        notes=dict(sum((Counter(it.notes) for it in parts.values()), Counter())),
        unused=unused,
        layout=joined_name([it.layout for it in parts.values()]),
        fingerprint=fingerprint([(name, it.fingerprint) for name, it in parts.items()]),
        files=ImageFiles({name: it.files.folders[""] for name, it in parts.items()}),
        stamps={f"{n}/{image}": at for n, it in parts.items() for image, at in it.stamps.items()},
        read_boxes=read_boxes,
    )


def _nothing_matches(table: LabelTable, image: str) -> InputError:
    first = table.rows.iloc[0]
    return InputError(
        f"No frontal image of the table is in the source: {where(first)} has '{first[NAME]}', "
        f"and the files are like {image}; check the folder, or choose the column with --set "
        "source.image_column=NAME and what it holds with --set source.join_by=TAG."
    )


def _fingerprint(
    rows: pd.DataFrame, missing: list[str], stamps: dict[str, Stamp], settings: SourceSettings
) -> str:
    """Digest what was read, so that neither a move nor saving the table again changes it."""
    rows = rows.drop(columns=[STUDY, ACCESSION])  # they repeat other columns
    cells = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    return fingerprint(
        [
            list(rows.columns),
            hashlib.sha256(cells.tobytes()).hexdigest(),
            missing,
            {image: stamp.size for image, stamp in stamps.items()},
            settings.model_dump(mode="json", exclude={"labels"}, exclude_defaults=True),
        ]
    )
