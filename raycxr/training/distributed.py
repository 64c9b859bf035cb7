"""The training loop on one or many workers, through Ray Train."""

import logging
import time
import uuid
from collections.abc import Generator
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread
from typing import Any

import ray.train
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device

from raycxr.errors import InputError
from raycxr.resources import Placement
from raycxr.training.checkpoints import TrainingFolder, train_into
from raycxr.training.job import Epoch, TrainingJob
from raycxr.training.loop import Training

POLL_SECONDS = 0.2
STOP_CHECK_SECONDS = 2.0
_FAILURE = "failure.txt"


def train_distributed(
    job: TrainingJob, placement: Placement, folder: TrainingFolder, restarts: int = 3
) -> Generator[Epoch, None, None]:
    """Train into `folder` and yield its epochs as they end. Closing the iterator stops the work.

    The workers speak through the folder, since `ray.train.report` holds them all at a barrier.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)  # errors arrive as exceptions
    folder.stop_file.remove()
    (folder.root / _FAILURE).remove()
    scratch = folder.root / "ray"
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job, "folder": folder, "threads": placement.threads},
        scaling_config=ScalingConfig(
            num_workers=placement.workers,
            use_gpu=bool(placement.gpus),
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=RunConfig(
            name=f"raycxr-{folder.root.name}-{uuid.uuid4().hex[:6]}",
            storage_path=scratch.path,
            storage_filesystem=scratch.fs,
            failure_config=FailureConfig(max_failures=restarts, controller_failure_limit=-1),
        ),
    )
    fitted = _in_background(trainer)
    seen = 0
    try:
        while True:
            is_over = bool(wait([fitted], POLL_SECONDS).done)
            epochs = folder.history()[seen:]
            seen += len(epochs)
            yield from epochs
            if is_over:
                break
    except GeneratorExit:
        folder.ask_to_stop()
        wait([fitted])
        raise
    fitted.result()
    scratch.remove()
    if (folder.root / _FAILURE).exists():
        raise InputError((folder.root / _FAILURE).read_bytes().decode())


def _in_background(trainer: TorchTrainer) -> Future[Any]:
    """Fit in a daemon thread, which unlike an executor's does not hold up Ctrl-C."""
    fitted: Future[Any] = Future()

    def fit() -> None:
        try:
            fitted.set_result(trainer.fit())
        except BaseException as error:
            fitted.set_exception(error)

    Thread(target=fit, daemon=True).start()
    return fitted


def _work(config: dict[str, Any]) -> None:
    folder: TrainingFolder = config["folder"]
    torch.set_num_threads(config["threads"])
    checked_at = 0.0

    def stop_if_asked() -> None:
        nonlocal checked_at
        if time.monotonic() - checked_at > STOP_CHECK_SECONDS:
            checked_at = time.monotonic()
            if folder.stop_file.exists():
                raise InterruptedError("The driver stopped this training.")

    try:
        training = Training(config["job"], get_device())
        training.before_step = stop_if_asked
        *_, last = train_into(folder, training)
    except InputError as error:
        with suppress(InputError):  # a restart would not help, so end with the reason
            (folder.root / _FAILURE).write_text(str(error))
            return
        raise
    ray.train.report(last.model_dump())
