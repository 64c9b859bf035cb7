"""A training's folder: its checkpoint, its history so far and, last, its best weights."""

import io
import pickle
import re
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from raycxr.models.pretrained import to_safetensors
from raycxr.progress import say
from raycxr.storage import DamagedFileError, Location
from raycxr.training.job import Epoch
from raycxr.training.loop import Training

# Quicker epochs than this share a checkpoint, which would take longer than they do.
CHECKPOINT_EVERY_SECONDS = 1.0
CHECKPOINT, HISTORY = "checkpoint.pt", "history.json"
_FOLD = re.compile(r"fold\d+\.safetensors")


@dataclass(frozen=True)
class TrainingFolder:
    root: Location

    @property
    def attempts(self) -> Location:
        """Ray Train's storage path, with a folder for each command that has trained here."""
        return self.root / "ray"

    @property
    def weights(self) -> Location:
        return self.root / "weights.safetensors"

    @property
    def history_file(self) -> Location:
        return self.root / HISTORY

    @property
    def held_out_file(self) -> Location:
        return self.root / "out-of-fold.npy"

    def fold_weights(self) -> list[Location]:
        """List the weights of the folds' networks, where those are kept."""
        return [self.root / name for name in sorted(self.root.files()) if _FOLD.fullmatch(name)]

    def held_out_logits(self) -> np.ndarray:
        return np.asarray(self.held_out_file.read_array(), np.float64)

    def checkpoints(self) -> list[Location]:
        """List the checkpoints, the latest first. Ray's folders are named after their epochs."""
        files = [self.root / name for name in self.root.files() if name.endswith(CHECKPOINT)]
        return sorted(files, key=lambda it: (it.parent != self.root, it.parent.name), reverse=True)

    def is_finished(self) -> bool:
        return self.weights.exists()

    def history(self) -> list[Epoch]:
        epochs = self.history_file.read_json() if self.history_file.exists() else []
        return [Epoch(**epoch) for epoch in epochs]

    def discard_if_damaged(self) -> None:
        """Let a finished training be done again where one of its results cannot be read."""
        if not self.is_finished():
            return
        with suppress(DamagedFileError, SafetensorError):
            for file in (self.weights, *self.fold_weights()):
                load(file.read_bytes())
            if self.held_out_file.exists():
                self.held_out_logits()
            if self.history():
                return
        say(f"A file in {self.root} is damaged, so this member is trained again.")
        self.weights.remove()

    def remove_checkpoints(self) -> None:
        (self.root / CHECKPOINT).remove()
        self.attempts.remove()


def resume(folder: TrainingFolder, training: Training) -> None:
    """Restore the latest checkpoint that is whole. With none, training starts again."""
    for file in folder.checkpoints():
        saved = io.BytesIO(file.read_bytes())
        try:
            state = torch.load(saved, map_location=training.device, weights_only=True)
        except (EOFError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            continue
        training.restore(state)
        return


def train_into(
    folder: TrainingFolder, training: Training, checkpoint: Callable[[], object] | None = None
) -> Generator[Epoch]:
    """Yield every epoch, resuming from the folder's checkpoint. Only the first worker writes.

    All workers call `checkpoint` when one is due. By default it is saved in the folder itself.
    """
    resume(folder, training)
    yield from training.history.copy()
    saved_at = time.monotonic()
    for epoch in training.epochs():
        is_due = training.any_worker(time.monotonic() - saved_at > CHECKPOINT_EVERY_SECONDS)
        if is_due and not epoch.is_last:
            if checkpoint:
                checkpoint()
            else:
                save_checkpoint(folder, training, folder.root)
            saved_at = time.monotonic()
        yield epoch
    if training.worker.rank == 0:
        _save_history(folder, training)
        if training.job.folds is not None:
            folder.held_out_file.write_array(training.best_logits.numpy())
        for fold, weights in enumerate(training.best_fold_weights, start=1):
            (folder.root / f"fold{fold}.safetensors").write_bytes(to_safetensors(weights))
        folder.weights.write_bytes(to_safetensors(training.network.state_dict()))
        (folder.root / CHECKPOINT).remove()


def save_checkpoint(folder: TrainingFolder, training: Training, place: Location) -> None:
    state = io.BytesIO()
    torch.save(training.state(), state)
    (place / CHECKPOINT).write_bytes(state.getbuffer())
    _save_history(folder, training)


def _save_history(folder: TrainingFolder, training: Training) -> None:
    folder.history_file.write_json([epoch.model_dump() for epoch in training.history])
