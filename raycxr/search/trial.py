"""One trial after another in a Ray Tune actor."""

import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from ray import tune

from raycxr.cluster.gpus import UnusableGpuError, check_assigned_gpu
from raycxr.cluster.resources import Placement
from raycxr.errors import InputError
from raycxr.models.devices import best_device
from raycxr.recipes.recipe import Recipe
from raycxr.search.record import Record, best_so_far
from raycxr.storage import StorageError
from raycxr.training.checkpoints import TrainingFolder, train_into
from raycxr.training.job import Epoch, TrainingJob, phases
from raycxr.training.loop import Training

PROMOTED_SHARE = 1 / 3
REPORT_EVERY_SECONDS = 0.5  # quicker epochs share a report, unless one of them is a rung
RESTARTS = 2  # of a trial whose process or node was lost
Result = dict[str, Any]


@dataclass(frozen=True)
class TrialSetup:
    """What every trial is handed."""

    recipe: Recipe
    job_for: Callable[[Recipe], TrainingJob]
    placement: Placement
    record: Record


class TrialActor(tune.Trainable):
    """Runs one trial after another, so that each is spared the start of a process."""

    def setup(self, config: Result, shared: TrialSetup | None = None) -> None:
        assert shared
        self.shared = shared
        self.epochs: Generator[Epoch] | None = None
        torch.set_num_threads(shared.placement.threads)
        self.reset_config(config)

    def reset_config(self, new_config: Result) -> bool:
        self.cleanup()
        self.history: list[Epoch] = []
        # A trial that lost its process comes back under the same id, and finds its checkpoint.
        self.folder = TrainingFolder(self.shared.record.running / self.trial_id)
        self.epochs = self._train(new_config)
        return True

    def _train(self, config: Result) -> Generator[Epoch]:
        recipe = self.shared.recipe.with_values(config)
        job = replace(
            self.shared.job_for(recipe), is_trial=True, most_examples=recipe.search.images
        )
        if self.shared.placement.workers > 1:
            from raycxr.training.distributed import train_distributed

            epochs = train_distributed(job, self.shared.placement, self.folder, RESTARTS)
        else:
            check_assigned_gpu()
            epochs = train_into(self.folder, Training(job, best_device()))
        with closing(epochs):
            for epoch in epochs:
                if epoch.is_last and job.trains_a_member:
                    list(epochs)  # which writes its weights
                    self.shared.record.weights(config).write_bytes(self.folder.weights.read_bytes())
                yield epoch

    def step(self) -> Result:
        assert self.epochs
        error, is_fatal, started = "", False, time.monotonic()
        try:
            for epoch in self.epochs:
                self.history.append(epoch)
                is_due = time.monotonic() - started > REPORT_EVERY_SECONDS
                if epoch.is_last or is_due or epoch.epoch in rungs(self.shared.recipe):
                    break
        except (StorageError, UnusableGpuError) as failure:  # no fault of this trial's settings
            error, is_fatal = str(failure), True
        except Exception as failure:  # out of memory, NaN or any other: this trial fails alone
            kind = "" if isinstance(failure, InputError) else f"{type(failure).__name__}: "
            error = kind + " ".join(str(failure).split())[-300:]
        return {
            "auc": max(best_so_far(self.history), default=0.0),
            "epoch": len(self.history),
            "history": [epoch.model_dump() for epoch in self.history],
            "error": error,
            "is_fatal": is_fatal,
            "done": bool(error) or self.history[-1].is_last,
        }

    def cleanup(self) -> None:
        if self.epochs:
            self.epochs.close()
            with suppress(OSError, StorageError):  # the search's end removes what is left
                self.folder.root.remove()
        torch.cuda.empty_cache()


def rungs(recipe: Recipe) -> list[int]:
    """List the epochs after which trials are compared. Head-first epochs are too early to tell."""
    *earlier, (_, last) = phases(recipe.model, recipe.training)
    first = sum(epochs for _, epochs in earlier) + max(1, last // 8)
    return [first * round(1 / PROMOTED_SHARE) ** level for level in range(10)]
