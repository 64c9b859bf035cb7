"""What each of Ray Train's workers runs."""

import logging
import time
from dataclasses import dataclass
from functools import partial

import ray.train
import torch
from ray.train import Checkpoint, CheckpointUploadMode
from ray.util.queue import Queue

from raycxr.cluster.gpus import check_assigned_gpu
from raycxr.errors import InputError
from raycxr.models.devices import best_device
from raycxr.storage import Location
from raycxr.training.checkpoints import TrainingFolder, save_checkpoint, train_into
from raycxr.training.job import TrainingJob
from raycxr.training.loop import Training

STOP_CHECK_SECONDS = 2.0


@dataclass(frozen=True)
class Assignment:
    job: TrainingJob
    folder: TrainingFolder
    experiment: Location  # Ray Train's folder for this attempt
    threads: int
    news: Queue  # to the driver, which shuts it down to stop the training


def train_on_worker(assignment: Assignment) -> None:
    logging.disable(logging.INFO)  # Ray Train would log each report into a user's own session
    check_assigned_gpu()
    torch.set_num_threads(assignment.threads)
    folder, checked_at = assignment.folder, time.monotonic()

    def stop_if_asked() -> None:
        nonlocal checked_at
        if time.monotonic() - checked_at > STOP_CHECK_SECONDS:
            checked_at = time.monotonic()
            assignment.news.size()  # raises once the queue is shut down

    try:
        training = Training(assignment.job, best_device())  # Ray Train has made its GPU current
        training.before_step = stop_if_asked
        for epoch in train_into(folder, training, partial(_report, assignment, training)):
            if training.worker.rank == 0:
                assignment.news.put(epoch)
    except torch.OutOfMemoryError:
        raise InputError(
            f"A GPU ran out of memory at {assignment.job.size} px; lower training.batch_size, or "
            "use more workers."
        ) from None
    ray.train.report(training.history[-1].model_dump())


def _report(assignment: Assignment, training: Training) -> None:
    """Save the checkpoint whole and synced, which Ray's upload is not, and hand it to Ray."""
    epoch, checkpoint = training.history[-1], None
    if training.worker.rank == 0:
        place = assignment.experiment / f"epoch-{epoch.epoch:05d}"
        save_checkpoint(assignment.folder, training, place)
        checkpoint = Checkpoint(place.path, place.fs)
    ray.train.report(
        epoch.model_dump(), checkpoint, checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD
    )
