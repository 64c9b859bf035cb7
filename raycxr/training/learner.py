"""One network with its optimiser: an epoch of steps, and logits for examples that it never saw."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from raycxr.data.feeds import Batch, Feed, Worker, batch_lengths
from raycxr.models.devices import release_freed_memory
from raycxr.training.augmentation import augment, mix
from raycxr.training.boxes import box_loss
from raycxr.training.job import Phase, TrainingJob, phases
from raycxr.training.loss import summed_loss
from raycxr.training.optimizers import MovingAverage, build_optimizer, build_scheduler
from raycxr.training.setup import Targets, first_network, should_compile
from raycxr.training.transfer import on_device

STEPS_BETWEEN_RELEASES = 32


class Learner:
    def __init__(
        self, job: TrainingJob, fold: int | None, feed: Feed, worker: Worker, device: torch.device
    ) -> None:
        """Learn from the job's training examples, all but those of `fold`."""
        self.job, self.settings, self.feed = job, job.training, feed
        self.worker, self.device = worker, device
        if job.folds is None:
            is_shown = np.ones(len(job.train.labels), bool)
            self.held_out = np.arange(len(job.validation.labels))
        else:
            is_shown = job.folds != fold
            self.held_out = np.flatnonzero(~is_shown)
        is_shown[job.most_examples or len(is_shown) :] = False
        self.targets = Targets.of(job, is_shown, device)
        self.own_loss = job.own_loss.loaded() if job.own_loss else None
        self.boxes = job.train.boxes if job.training.box_weight and job.model.scores_cells else None
        self.lengths = batch_lengths(int(self.targets.copies.sum()), self.settings.batch_size)
        self.network = first_network(job, self.targets, feed, device)
        span = self.settings.average_weights * len(self.lengths)
        self.ema = MovingAverage(self.network, span) if span else None
        self.validated_network = self.ema.network if self.ema else self.network  # and saved
        self.scaler = torch.GradScaler(enabled=self.network.trunk_dtype == torch.float16)

    def enter(self, phase: Phase, done: int) -> None:
        """Begin a phase or, after `done` of its epochs, resume it."""
        stages = self.network.unfreeze(head_only=phase == "head")
        self.optimizer = build_optimizer(
            list(self.network.head.parameters()), stages, self.settings
        )
        self.network.compiled.clear()
        steps, epochs = len(self.lengths), dict(phases(self.job.model, self.settings))[phase]
        self.scheduler = build_scheduler(self.optimizer, self.settings, steps, epochs, done)
        if should_compile(self.job, steps * epochs, self.device):
            mode = "reduce-overhead" if self.worker.count == 1 else None
            compiled = torch.compile(self.network.features, mode=mode, dynamic=False)
            self.network.compiled[int(self.worker.lengths(self.lengths)[0])] = compiled
        self._forward: nn.Module = self.network
        if self.worker.count > 1:
            # DDP averages only what is trainable when it wraps, so each phase wraps anew. A static
            # graph lets it pass over the parts of a backbone that only its classifier used.
            self._forward = nn.parallel.DistributedDataParallel(self.network, static_graph=True)

    def train_epoch(self, number: int, before_step: Callable[[], None]) -> Tensor:
        """Do epoch `number`, counted from 1 over all phases, and return this worker's loss."""
        settings, targets, steps = self.settings, self.targets, len(self.lengths)
        rng = np.random.default_rng([settings.seed, number])
        torch.manual_seed(int(rng.integers(2**62)) + self.worker.rank)
        batches = map(
            self._arrays, self.feed.shuffled(targets.copies, self.lengths, rng, self.worker)
        )
        # Dividing by the global batch gives one gradient however the workers share it out.
        share = 1 / (self.job.train.labels.shape[1] * float(self.lengths.mean()))
        total = torch.zeros((), device=self.device)
        self.network.train()
        for step, batch in enumerate(on_device(batches, self.device)):
            before_step()
            if (step + 1) % STEPS_BETWEEN_RELEASES == 0 and self.device.type == "cpu":
                release_freed_memory()
            loss = self._summed_loss(*batch) * share
            self.scaler.scale(loss * self.worker.count).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.scheduler.step()
            self.optimizer.zero_grad()
            total += loss.detach()
            if self.ema:
                self.ema.update((number - 1) * steps + step + 1)
        return total / steps

    def _arrays(self, batch: Batch) -> list[np.ndarray]:
        train, positions = self.job.train, batch.positions
        masks = [self.boxes.masks(positions, train.labels.shape[1])] if self.boxes else []
        return [train.demographics[positions], train.labels[positions], batch.inputs, *masks]

    def _summed_loss(
        self, demographics: Tensor, labels: Tensor, inputs: Tensor, *masks: Tensor
    ) -> Tensor:
        settings = self.settings
        batch = [demographics, labels, *augment(inputs, settings.augmentation, *masks)]
        demographics, labels, inputs, *moved = (
            mix(batch, settings.mixup) if settings.mixup else batch
        )
        scores = self._forward(inputs, demographics, is_pooled=False)
        logits = self.network.head.pooled(scores)
        loss = summed_loss(logits, labels, self.targets.positive_weights, self.own_loss).sum()
        return loss + settings.box_weight * box_loss(scores, moved[0], labels) if moved else loss

    @torch.no_grad()
    def score(self, feed: Feed, logits: Tensor, examples: np.ndarray) -> int:
        """Fill in the logits of this worker's share of these examples, and count them."""
        if self.worker.count > 1:  # score with the BatchNorm statistics that will be saved
            for buffer in self.validated_network.buffers():
                distributed.broadcast(buffer, src=0)
        self.validated_network.eval()
        batch_size = math.ceil(self.settings.batch_size / self.worker.count)
        batches = (
            [inputs, self.job.validation.demographics[positions], positions]
            for positions, inputs in feed.in_order(self.worker.share(examples), batch_size)
        )
        rows = 0
        for inputs, demographics, positions in on_device(batches, self.device):
            logits[positions] = self.validated_network(inputs, demographics)
            rows += len(positions)
        return rows

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "kept": self.validated_network.state_dict(),  # its name in format 1
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.validated_network.load_state_dict(state["kept"])
        moments = {"state": state["optimizer"]["state"]}  # the rates are the scheduler's
        self.optimizer.load_state_dict(self.optimizer.state_dict() | moments)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
