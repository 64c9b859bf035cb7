"""The training loop on one or many workers, through Ray Train."""

import logging
import os
import uuid
from collections.abc import Generator
from concurrent.futures import Future, wait
from threading import Event, Thread
from typing import Any, NoReturn

import ray
from ray.train import (
    CheckpointConfig,
    ControllerError,
    FailureConfig,
    LoggingConfig,
    RunConfig,
    ScalingConfig,
    UserCallback,
)
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from raycxr.cluster.environment import ENVIRONMENT
from raycxr.cluster.ray_compat import torch_config, torch_trainer_class
from raycxr.cluster.resources import Placement
from raycxr.errors import InputError
from raycxr.progress import say
from raycxr.storage import StorageError
from raycxr.training.checkpoints import TrainingFolder
from raycxr.training.job import Epoch, TrainingJob
from raycxr.training.worker import Assignment, train_on_worker

WAIT_SECONDS = 0.5
STOPPING_SECONDS = 120  # a training that waits for a node cannot notice that it was stopped


class _RestartPolicy(UserCallback):
    """Ends the restarts that cannot help. Raising is the way to overrule `FailureConfig`.

    Its own count would repeat a user's mistake, and add up spot machines lost hours apart.
    """

    def __init__(self, news: Queue, restarts: int) -> None:
        self.news, self.restarts, self.failures_in_a_row = news, restarts, 0

    def after_report(self, run_context: Any, metrics: Any, checkpoint: Any) -> None:
        self.failures_in_a_row = 0

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        failures = list(worker_exceptions.values())
        for failure in failures:
            if isinstance(failure, InputError):
                raise failure
        self.failures_in_a_row += 1
        if self.failures_in_a_row <= self.restarts:
            self.news.put(None)  # raises once the driver has stopped the training
        elif any(hasattr(failure, "health_check_failure") for failure in failures):
            raise InputError(
                f"Workers were lost {self.failures_in_a_row} times within one epoch, as when a "
                "machine runs out of memory; lower training.batch_size, or run the same command "
                "again."
            )
        else:
            raise failures[0]


def train_distributed(
    job: TrainingJob,
    placement: Placement,
    folder: TrainingFolder,
    restarts: int = 3,
    stop: Event | None = None,
) -> Generator[Epoch]:
    """Train into `folder` and yield its epochs as they end.

    Closing the iterator stops the work, and so does setting `stop`, from any thread.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)  # errors arrive as exceptions
    seen = 0
    if not folder.is_finished():
        for older in folder.checkpoints()[1:]:
            older.remove()
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        news = Queue(actor_options={"num_cpus": 0, "label_selector": here})
        fitted = _in_background(_trainer(job, placement, folder, news, restarts))
        try:
            is_done = False
            while not is_done:
                is_done = bool(wait([fitted], WAIT_SECONDS).done)
                if stop and stop.is_set():
                    return
                for _ in range(news.size()):
                    epoch = news.get_nowait()
                    if epoch is None:
                        say(f"{job.size} px lost a worker, and resumes from its last checkpoint")
                    elif epoch.epoch > seen:
                        seen = epoch.epoch
                        yield epoch
        except GeneratorExit:
            news.shutdown(force=True)
            wait([fitted], STOPPING_SECONDS)  # so that its resources are free for the next trial
            raise
        finally:
            if ray.is_initialized():
                news.shutdown(force=True)
        if error := fitted.exception():
            _raise_cause(error, folder)
    yield from folder.history()[seen:]
    folder.remove_checkpoints()


def _raise_cause(error: BaseException, folder: TrainingFolder) -> NoReturn:
    cause = error.controller_failure if isinstance(error, ControllerError) else error
    if isinstance(cause, InputError):
        raise cause from None
    if "Unable to set up cluster storage" in str(cause):  # a node that joined after the start
        raise StorageError(
            f"A node cannot see {folder.root}; use s3://, or a path that all nodes share."
        ) from error
    if isinstance(cause, OSError):
        raise StorageError.of("write to", folder.attempts, cause) from error
    raise error


def _trainer(
    job: TrainingJob, placement: Placement, folder: TrainingFolder, news: Queue, restarts: int
) -> TorchTrainer:
    # A new name for each command: Ray's own record of checkpoints is tied to its version, and is
    # not synced. The workers find the latest checkpoint of any attempt in the folder.
    name = f"raycxr-{folder.root.name}-{uuid.uuid4().hex[:6]}"
    workers, storage = placement.workers, folder.attempts
    assignment = Assignment(job, folder, storage / name, placement.threads, news)
    return torch_trainer_class()(
        lambda: train_on_worker(assignment),
        torch_config=torch_config("nccl" if placement.gpus and workers > 1 else "gloo"),
        scaling_config=ScalingConfig(
            # The batch is global, so training may go on with the workers that are left.
            num_workers=(1, workers) if placement.is_elastic else workers,  # type: ignore[arg-type]
            placement_strategy="PACK" if placement.is_elastic else "STRICT_PACK",
            use_gpu=bool(placement.gpus),
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees Ray Train's older class
            name=name,
            storage_path=storage.path,
            storage_filesystem=storage.fs,
            failure_config=FailureConfig(max_failures=-1),
            checkpoint_config=CheckpointConfig(num_to_keep=1),
            callbacks=[_RestartPolicy(news, restarts)],  # type: ignore[list-item]
            # A cluster that the user started has none of these.
            worker_runtime_env={
                "env_vars": {k: os.environ.get(k, v) for k, v in ENVIRONMENT.items()}
            },
            logging_config=LoggingConfig(log_level="CRITICAL"),
        ),
    )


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
