"""A training's folder: its one checkpoint, its history so far and, last, its best weights."""

import io
import time
import uuid
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from raycxr.models.pretrained import to_safetensors
from raycxr.storage import Location
from raycxr.training.job import Epoch
from raycxr.training.loop import Training

# Quicker epochs than this share a checkpoint, which would take longer than they do.
CHECKPOINT_EVERY_SECONDS = 1.0
CHECKPOINT, HISTORY = "checkpoint.pt", "history.json"


@dataclass(frozen=True)
class TrainingFolder:
    root: Location

    @property
    def checkpoint(self) -> Location:
        return self.root / CHECKPOINT

    @property
    def weights(self) -> Location:
        return self.root / "weights.safetensors"

    @property
    def history_file(self) -> Location:
        return self.root / HISTORY

    @property
    def held_out_file(self) -> Location:
        return self.root / "out-of-fold.npy"

    def held_out_logits(self) -> np.ndarray:
        return np.asarray(np.load(io.BytesIO(self.held_out_file.read_bytes())), np.float64)

    def new_permit(self) -> Location:
        """Write the file that workers train for as long as they see, and withdraw any before it."""
        self.ask_to_stop()
        permit = self.root / "permits" / uuid.uuid4().hex[:6]
        permit.write_text("")
        return permit

    def ask_to_stop(self) -> None:
        """This only deletes, so it works on a full disk too."""
        with suppress(FileNotFoundError):  # another thread was quicker
            (self.root / "permits").remove()

    def is_finished(self) -> bool:
        return self.weights.exists()

    def history(self) -> list[Epoch]:
        epochs = self.history_file.read_json() if self.history_file.exists() else []
        return [Epoch(**epoch) for epoch in epochs]


def train_into(folder: TrainingFolder, training: Training) -> Generator[Epoch, None, None]:
    """Yield every epoch, going on from the folder's checkpoint. Only the first worker writes."""
    if folder.checkpoint.exists():
        saved = io.BytesIO(folder.checkpoint.read_bytes())
        training.restore(torch.load(saved, map_location=training.device, weights_only=True))
    yield from training.history.copy()
    writes = training.worker.rank == 0
    saved_at = time.monotonic()
    for epoch in training.epochs():
        if writes and not epoch.is_last and time.monotonic() - saved_at > CHECKPOINT_EVERY_SECONDS:
            _save(folder, training)
            saved_at = time.monotonic()
        yield epoch
    if writes:
        _save_history(folder, training)
        if training.job.folds is not None:
            with folder.held_out_file.writing() as stream:
                np.save(stream, training.best_logits.numpy())
        folder.weights.write_bytes(to_safetensors(training.network.state_dict()))
        folder.checkpoint.remove()


def _save(folder: TrainingFolder, training: Training) -> None:
    state = io.BytesIO()
    torch.save(training.state(), state)
    folder.checkpoint.write_bytes(state.getbuffer())
    _save_history(folder, training)


def _save_history(folder: TrainingFolder, training: Training) -> None:
    folder.history_file.write_json([epoch.model_dump() for epoch in training.history])
