"""The images and patients that a model has met, in its own run and in the runs before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from raycxr.data.patient_ids import are_same_patients, comparable_ids
from raycxr.data.splits import CALIBRATION, EARLIER_SPLITS, linked_groups
from raycxr.data.store import Store
from raycxr.errors import InputError
from raycxr.evaluation.inputs import OverlapCheck
from raycxr.imaging.copies import DESCRIPTOR_BYTES, group_copies
from raycxr.inference.bundle import Bundle
from raycxr.progress import say
from raycxr.runs.cohort import DESCRIPTOR, SPLIT, described_rows
from raycxr.runs.folder import INHERITED, MARKER, RunFolder, run_of
from raycxr.sources.columns import (
    AGE,
    IMAGE,
    PATIENT,
    PIXEL_HASH,
    SEX,
    SOURCE,
    TEST,
    TRAIN,
    VALIDATION,
)

_PICTURE, _RANK = "picture", "rank"


@dataclass(frozen=True)
class Lineage:
    # The `splits.parquet` of each run, the latest first. An empty one stands for a model that came
    # as a bundle without its run, so that its patients are unknown.
    cohorts: list[pd.DataFrame]
    only_heads_learned: bool = False  # from the first of these, so that new heads have met nobody

    @classmethod
    def of(cls, bundle: Bundle) -> Lineage:
        run, unknown = run_of(bundle.folder), pd.DataFrame({IMAGE: []})
        if bundle.folder != run.bundle or not (run.root / MARKER).exists():
            say(
                "A bundle has no list of its patients, so overlap with this data cannot be "
                "checked; give its run to exclude patients seen in training."
            )
            return cls([unknown])
        folder, recipe = run.root / INHERITED, run.saved_recipe()
        inherited = [(folder / name).read_frame() for name in folder.files()]
        if recipe and recipe.start_from and not inherited:  # as format 1 says "unknown"
            inherited = [unknown]
        is_frozen = all(bundle.model_of(it).is_frozen for it in bundle.members)
        is_first = not inherited or run.facts().get("exclusions", {}).get("restarts_heads", False)
        return cls([_own_cohort(run), *inherited], is_frozen and is_first)

    def can_start_again_on(self, earlier: pd.Series) -> bool:
        """Say whether new heads would lose little, given the earlier split of each image here."""
        if not self.only_heads_learned:
            return False
        return bool(2 * (earlier == TRAIN).sum() > (self.cohorts[0][SPLIT] == TRAIN).sum())

    def save_in(self, run: RunFolder) -> None:
        (run.root / INHERITED).remove()
        for number, rows in enumerate(self.cohorts):
            (run.root / INHERITED / f"{number}.parquet").write_frame(rows)

    @property
    def check(self) -> OverlapCheck:
        if any(it.empty for it in self.cohorts):
            return "incomplete"
        return "complete" if all(DESCRIPTOR in it for it in self.cohorts) else "identical images"


def _own_cohort(run: RunFolder) -> pd.DataFrame:
    rows = run.saved_splits()
    # Format 1 saved only ids and pixel hashes.
    if DESCRIPTOR not in rows and (store := Store.if_finished(run.store)):
        rows = described_rows(store).merge(rows[[IMAGE, SPLIT]], on=IMAGE)
    if not (rows[SPLIT] == TRAIN).any():
        rows[SPLIT] = rows[SPLIT].replace(VALIDATION, CALIBRATION)
    return rows.dropna(subset=SPLIT)


@dataclass(frozen=True)
class Overlap:
    """The split in which a model met each row of a store, or a missing value where it did not."""

    image: pd.Series  # this very picture, in any format or size
    patient: pd.Series  # this picture, or another of the same patient
    other_numbering: int  # patients whose ids the model has seen, but for other people


def find_overlap(
    rows: pd.DataFrame, cohorts: Sequence[pd.DataFrame], same_ids: bool | None
) -> Overlap:
    """Compare `described_rows` with earlier cohorts. `same_ids` is the user's answer, if any."""
    known = [cohort for cohort in cohorts if len(cohort)]
    now, *earlier = _comparable([rows.assign(**{SPLIT: None}), *known])
    ranks = pd.concat([now, *earlier]).groupby(_PICTURE)[_RANK].min()
    image = now[_PICTURE].map(ranks)
    patient = image.groupby(rows[PATIENT]).transform("min")
    others: set[str] = set()
    sources = [source for cohort in earlier for source in _sources(cohort)]
    for source, before in product(_sources(now), sources):
        by_id = source[PATIENT].map(before.groupby(PATIENT)[_RANK].min()).dropna()
        # Ask only about ids whose meaning would change something.
        by_id = by_id[~(patient[by_id.index] <= by_id)]
        if by_id.empty:
            continue
        ids = set(source.loc[by_id.index, PATIENT])
        are_same = same_ids or are_same_patients(source, before, _PICTURE)
        if are_same is None and same_ids is None:
            raise InputError(
                f"{len(ids):,} of this data's patient ids are also in the model's own data, and "
                "neither images, sex nor age show whether they are the same people; say so with "
                "--set split.same_patient_ids=true, or =false if the ids are numbered separately."
            )
        if are_same:
            patient[by_id.index] = by_id
        else:
            others |= ids
    names = dict(enumerate(EARLIER_SPLITS))
    patient = patient.groupby(rows[PATIENT]).transform("min")
    return Overlap(image.map(names), patient.map(names), len(others))


def was_seen(splits: pd.Series) -> pd.Series:
    """Mark the rows that shaped the model: its weights, its calibration or its thresholds."""
    return splits.notna() & (splits != TEST)


def _comparable(cohorts: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give all cohorts one numbering of pictures, one spelling of ids, and the same columns."""
    rows = pd.concat([it.reindex(columns=[PIXEL_HASH, DESCRIPTOR]) for it in cohorts])
    rows = rows.reset_index(drop=True)
    described = rows[DESCRIPTOR].dropna()
    descriptors = np.frombuffer(b"".join(described), np.uint8).reshape(-1, DESCRIPTOR_BYTES)
    copies = pd.Series(group_copies(descriptors), described.index).reindex(rows.index)
    pictures = linked_groups(len(rows), [rows[PIXEL_HASH], copies])
    ranks = {name: rank for rank, name in enumerate(EARLIER_SPLITS)}
    starts = np.cumsum([len(it) for it in cohorts])[:-1]
    return [
        cohort.reindex(columns=[SOURCE, SEX, AGE]).assign(
            **{
                PATIENT: comparable_ids(cohort),
                _PICTURE: own_pictures,
                _RANK: cohort[SPLIT].map(ranks).astype(float),
            }
        )
        for cohort, own_pictures in zip(cohorts, np.split(pictures, starts), strict=True)
    ]


def _sources(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Each source numbers its patients in its own way."""
    return [source for _, source in rows.groupby(SOURCE, dropna=False)]
