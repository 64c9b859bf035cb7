"""The one training loop. It runs alone, or as one of the workers of a process group."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, distributed, nn

from raycxr.data.feeds import Batch, Worker
from raycxr.errors import InputError
from raycxr.metrics import mean_auc
from raycxr.models.devices import keep_freed_memory, mixed_dtype
from raycxr.models.head import Head
from raycxr.models.network import Network, feature_count
from raycxr.models.trunks import build_trunk
from raycxr.training.augmentation import augment, mix, oversampling_copies
from raycxr.training.job import Epoch, Examples, Phase, TrainingJob, phases
from raycxr.training.loss import best_constant_logits, positive_weights, summed_loss
from raycxr.training.optimizers import build_optimizer, set_rate
from raycxr.training.transfer import on_device


class DivergedError(InputError):
    """The loss is no longer a number."""


class Training:
    """Iterate `epochs()`. When it ends, `network` holds the best epoch's weights."""

    def __init__(self, job: TrainingJob, device: torch.device) -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        self.job, self.settings, self.device = job, job.training, device
        self.worker = Worker()
        if distributed.is_initialized():
            self.worker = Worker(distributed.get_rank(), distributed.get_world_size())
        self.train_feed = job.train.open_feed()
        self.validation_feed = job.validation.open_feed()
        self.copies = oversampling_copies(job.train.labels, self.settings.oversample)
        self.steps = math.ceil(self.copies.sum() / self.settings.batch_size)
        labels_as_shown = torch.from_numpy(job.train.labels.repeat(self.copies, axis=0))
        weights = positive_weights(labels_as_shown, self.settings.class_weight_scale)
        self.network = self._build(best_constant_logits(labels_as_shown, weights))
        self.weights = weights.to(device)
        self.scaler = torch.GradScaler(enabled=self.network.trunk_dtype == torch.float16)
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        self.before_step: Callable[[], None] = lambda: None
        self._phase: Phase | None = None

    def _build(self, first_logits: Tensor) -> Network:
        job = self.job
        torch.manual_seed(self.settings.seed)
        if job.on_cached_features:
            batches = self.train_feed.in_order(4096, Worker())
            features = torch.cat([torch.from_numpy(batch.inputs) for batch in batches])
            trunk, head = None, Head(job.model, features.shape[1], len(first_logits))
            head.standardise_on(features)
        else:
            trunk = build_trunk(job.model, job.size)
            head = Head(job.model, feature_count(trunk, job.model, job.size), len(first_logits))
            if job.first_weights:
                trunk.load_state_dict(load(job.first_weights()))
        head.start_at(first_logits)
        if job.first_head:
            head.load_state_dict(load(job.first_head))
        network = Network(job.model, trunk, head)
        network.freeze_batchnorm = self.settings.freeze_batchnorm
        if self.settings.precision == "auto":
            network.trunk_dtype = mixed_dtype(self.device)
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def epochs(self) -> Iterator[Epoch]:
        plan = phases(self.job.model, self.settings)
        schedule = [(phase, done, length) for phase, length in plan for done in range(length)]
        while not (self.history and self.history[-1].is_last):
            started = time.monotonic()
            number = len(self.history) + 1
            phase, done, length = schedule[number - 1]
            self._enter(phase)
            train_loss = self._train_epoch(number, done, length)
            loss, auc, rows = self._validate()
            if not math.isfinite(train_loss + loss):
                raise DivergedError(
                    f"The loss became {train_loss + loss} in epoch {number}; "
                    "lower training.learning_rate."
                )
            best = next((epoch for epoch in reversed(self.history) if epoch.is_best), None)
            is_best = best is None or self._merit(loss, auc) > self._merit(
                best.validation_loss, best.validation_auc
            )
            if is_best:
                self.best_weights = {k: v.clone() for k, v in self.network.state_dict().items()}
            # Patience counts only in the last phase, and from its start.
            stale = 0 if is_best or best is None else min(number - best.epoch, done + 1)
            gives_up = phase == plan[-1][0] and stale >= self.settings.patience
            epoch = Epoch(
                epoch=number,
                phase=phase,
                train_loss=train_loss,
                validation_loss=loss,
                validation_auc=auc,
                validation_rows=rows,
                seconds=time.monotonic() - started,
                is_best=is_best,
                is_last=gives_up or number == len(schedule),
            )
            self.history.append(epoch)
            yield epoch
        self.network.load_state_dict(self.best_weights)

    def _merit(self, loss: float, auc: float | None) -> tuple[float, float]:
        """The loss decides between equal AUCs, and where there is none."""
        return (auc or 0.0) * (self.settings.monitor == "auc"), -loss

    def _enter(self, phase: Phase) -> None:
        if phase == self._phase:
            return
        self._phase = phase
        stages = self.network.unfreeze(head_only=phase == "head")
        self.optimizer = build_optimizer(
            list(self.network.head.parameters()), stages, self.settings
        )
        self._forward: nn.Module = self.network
        if self.worker.count > 1:
            # DDP averages only what is trainable when it wraps, so each phase wraps anew. A static
            # graph lets it pass over the parts of a backbone that only its classifier used.
            self._forward = nn.parallel.DistributedDataParallel(self.network, static_graph=True)

    def _batches(self, batches: Iterator[Batch], examples: Examples) -> Iterator[list[Tensor]]:
        arrays = (
            [inputs, examples.demographics[positions], examples.labels[positions], positions]
            for positions, inputs in batches
        )
        return on_device(arrays, self.device)

    def _train_epoch(self, number: int, done: int, length: int) -> float:
        rng = np.random.default_rng([self.settings.seed, number])
        torch.manual_seed(int(rng.integers(2**62)) + self.worker.rank)
        batches = self.train_feed.shuffled(self.copies, self.steps, rng, self.worker)
        # Dividing by the global batch gives one gradient however the workers share it out.
        labels_per_step = self.copies.sum() * len(self.weights) / self.steps
        total = torch.zeros((), device=self.device)
        self.network.train()
        for step, tensors in enumerate(self._batches(batches, self.job.train)):
            self.before_step()
            inputs, demographics, labels, _ = tensors
            inputs = augment(inputs, self.settings.augmentation)
            if self.settings.mixup:
                inputs, demographics, labels = mix(
                    [inputs, demographics, labels], self.settings.mixup
                )
            set_rate(self.optimizer, done + (step + 0.5) / self.steps, length, self.settings)
            logits = self._forward(inputs, demographics)
            loss = summed_loss(logits, labels, self.weights) / labels_per_step
            self.scaler.scale(loss * self.worker.count).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            total += loss.detach()
        return float(self._sum_over_workers(total)) / self.steps

    @torch.no_grad()
    def _validate(self) -> tuple[float, float | None, int]:
        """Return the loss, the mean AUC and the number of rows scored, over all the workers."""
        examples = self.job.validation
        if self.worker.count > 1:  # score with the BatchNorm statistics that will be saved
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, src=0)
        labels = torch.tensor(examples.labels, device=self.device)
        logits = torch.zeros_like(labels)
        rows = torch.zeros((), device=self.device)
        self.network.eval()
        batch_size = math.ceil(self.settings.batch_size / self.worker.count)
        batches = self.validation_feed.in_order(batch_size, self.worker)
        for inputs, demographics, _, positions in self._batches(batches, examples):
            logits[positions] = self.network(inputs, demographics)
            rows += len(positions)
        logits = self._sum_over_workers(logits)
        loss = float(summed_loss(logits, labels, self.weights) / labels.numel())
        auc = mean_auc(examples.labels, logits.cpu().numpy()) if math.isfinite(loss) else None
        return loss, auc, int(self._sum_over_workers(rows))

    def _sum_over_workers(self, values: Tensor) -> Tensor:
        if self.worker.count > 1:
            distributed.all_reduce(values)
        return values

    def state(self) -> dict[str, Any]:
        """Return all that changes between epochs. The rest derives from the seed and the epoch."""
        return {
            "history": [epoch.model_dump() for epoch in self.history],
            "network": self.network.state_dict(),
            "best_weights": self.best_weights,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.network.load_state_dict(state["network"])
        self.best_weights = state["best_weights"]
        self._enter(self.history[-1].phase)
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
