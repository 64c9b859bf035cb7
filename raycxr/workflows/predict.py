"""A bundle over image files, in this process or spread over a cluster."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import torch

from raycxr.cluster.resources import ResourceSettings
from raycxr.errors import InputError
from raycxr.evaluation.predictions import predictions_csv
from raycxr.inference.bundle import Bundle
from raycxr.inference.choices import precision_asked, stated_tags
from raycxr.inference.inputs import PIECE_IMAGES, Images, ImagesInput, gather_images
from raycxr.inference.precision import usable_precision
from raycxr.inference.predictor import Predictor
from raycxr.progress import counting
from raycxr.runtimes.precision import FULL_PRECISION
from raycxr.serving.answering import describe
from raycxr.storage import Location, PathInput
from raycxr.workflows.prediction_table import PredictionJob, Rows


def predict(
    bundle: PathInput,
    images: ImagesInput,
    out: PathInput | None = None,
    *,
    overlays: PathInput | None = None,
    dicom_out: PathInput | None = None,
    precision: str | None = None,
    age: float | str | None = None,
    sex: str | None = None,
    view: str | None = None,
    spread: bool = False,
    address: str | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Return a row for each file among `images`, and write them to the CSV file `out`.

    A file that cannot be read has its reason under `error`. `age`, `sex` and `view` hold for all
    the files, in place of their DICOM tags. `dicom_out` is a folder for each study's DICOM result
    objects. Ray is used only with `spread` or an `address`.
    """
    opened, stated = Bundle.open(bundle).with_own_code(trust_code), stated_tags(age, sex, view)
    files = list(dict(gather_images(images)).items())  # each file once
    if dicom_out and not all(isinstance(it, Location) for _, it in files):
        raise InputError("dicom_out needs DICOM files; give their paths, not bytes or arrays.")
    if out and Location.of(out).is_dir():
        raise InputError(f"{out} is a folder; give --out the name of a CSV file.")
    used = precision_asked(opened, precision) or usable_precision(opened)
    folders = (Location.of(it) if it else None for it in (overlays, dicom_out))
    job = PredictionJob(opened, describe(opened, used), stated, *folders)
    groups = [[it] for it in files]
    if dicom_out:
        from raycxr.pacs.folder import by_study  # the DICOM libraries are slow to import

        groups = by_study(files)
    rows = _on_cluster(job, groups, address) if spread or address else _here(job, groups)
    table = job.table(rows, files)
    if out:
        Location.of(out).write_text(predictions_csv(table))
    return table


def _here(job: PredictionJob, groups: list[Images]) -> Rows:
    files, rows = [it for group in groups for it in group], []
    with counting("Images", len(files)) as advance:
        for row in job.rows(Predictor(job.bundle, job.model.precision), files):
            rows.append(row)
            advance(1)
    return rows


def _on_cluster(job: PredictionJob, groups: list[Images], address: str | None) -> Rows:
    from raycxr.cluster import connection
    from raycxr.cluster.parallel import map_on_workers

    work: list[Images] = [[]]
    for group in groups:  # one worker gets all of a study
        if len(work[-1]) >= PIECE_IMAGES:
            work.append([])
        work[-1] += group
    with connection.connected(address) as capacity:
        placement = capacity.place_scoring(ResourceSettings(), len(work))
        pieces = map_on_workers(partial(_worker, job, placement.threads), work, "Images", placement)
    return [row for rows in pieces for row in rows]


def _worker(job: PredictionJob, threads: int) -> Callable[[Images], Rows]:
    torch.set_num_threads(threads)
    precision = job.model.precision
    if precision not in (FULL_PRECISION, usable_precision(job.bundle)):
        raise InputError(
            f"A machine of the cluster gives other numbers in {precision}; use --precision float32."
        )
    predictor = Predictor(job.bundle, precision)
    return lambda files: list(job.rows(predictor, files))
