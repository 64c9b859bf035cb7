"""The one training loop. It runs alone, or as one of the workers of a process group."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from raycxr.data.feeds import Worker, batch_lengths
from raycxr.errors import InputError
from raycxr.metrics import mean_auc
from raycxr.models.devices import keep_freed_memory
from raycxr.training.augmentation import augment, mix
from raycxr.training.job import Epoch, Phase, TrainingJob, phases
from raycxr.training.loss import summed_loss
from raycxr.training.optimizers import build_optimizer, move_towards, set_rate
from raycxr.training.setup import Targets, first_network, should_compile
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
        self.targets = Targets.of(job, device)
        self.lengths = batch_lengths(int(self.targets.copies.sum()), self.settings.batch_size)
        self.network = first_network(job, self.targets, self.train_feed, device)
        # The network that is validated and kept: a running average of the trained one, or itself.
        self.kept = deepcopy(self.network) if self.settings.average_weights else self.network
        self.scaler = torch.GradScaler(enabled=self.network.trunk_dtype == torch.float16)
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        self.before_step: Callable[[], None] = lambda: None
        self._phase: Phase | None = None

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
                self.best_weights = {k: v.clone() for k, v in self.kept.state_dict().items()}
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
        self.network.head.keep_outputs(self.targets.outputs)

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
        self.network.compiled.clear()
        steps = len(self.lengths) * dict(phases(self.job.model, self.settings))[phase]
        if should_compile(self.job, steps, self.device):
            torch.compiler.reset()  # or a reused process would run out of recompilations
            mode = "reduce-overhead" if self.worker.count == 1 else None
            compiled = torch.compile(self.network.features, mode=mode, dynamic=False)
            self.network.compiled[int(self.worker.lengths(self.lengths)[0])] = compiled
        self._forward: nn.Module = self.network
        if self.worker.count > 1:
            # DDP averages only what is trainable when it wraps, so each phase wraps anew. A static
            # graph lets it pass over the parts of a backbone that only its classifier used.
            self._forward = nn.parallel.DistributedDataParallel(self.network, static_graph=True)

    def _train_epoch(self, number: int, done: int, length: int) -> float:
        settings, targets, steps = self.settings, self.targets, len(self.lengths)
        rng = np.random.default_rng([settings.seed, number])
        torch.manual_seed(int(rng.integers(2**62)) + self.worker.rank)
        batches = (
            [inputs, self.job.train.demographics[positions], targets.labels[positions]]
            for positions, inputs in self.train_feed.shuffled(
                targets.copies, self.lengths, rng, self.worker
            )
        )
        # Dividing by the global batch gives one gradient however the workers share it out.
        shares = targets.shares / self.lengths.mean()
        total = torch.zeros((), device=self.device)
        self.network.train()
        for step, batch in enumerate(on_device(batches, self.device)):
            self.before_step()
            batch[0] = augment(batch[0], settings.augmentation)
            inputs, demographics, labels = mix(batch, settings.mixup) if settings.mixup else batch
            set_rate(self.optimizer, done + (step + 0.5) / steps, length, settings)
            logits = self._forward(inputs, demographics)
            loss = summed_loss(logits, labels, targets.positive_weights) @ shares
            self.scaler.scale(loss * self.worker.count).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            total += loss.detach()
            if self.kept is not self.network:
                span = min(settings.average_weights * steps, (number - 1) * steps + step + 1)
                move_towards(self.kept, self.network, 1 / max(span, 1))
        return float(self._sum_over_workers(total)) / steps

    @torch.no_grad()
    def _validate(self) -> tuple[float, float | None, int]:
        """Return the loss, the mean AUC and the number of rows scored, over all the workers."""
        examples, outputs = self.job.validation, self.targets.outputs
        if self.worker.count > 1:  # score with the BatchNorm statistics that will be saved
            for buffer in self.kept.buffers():
                distributed.broadcast(buffer, src=0)
        labels = torch.tensor(examples.labels, device=self.device)
        logits = torch.zeros_like(labels)
        rows = torch.zeros((), device=self.device)
        self.kept.eval()
        batch_size = math.ceil(self.settings.batch_size / self.worker.count)
        batches = (
            [inputs, examples.demographics[positions], positions]
            for positions, inputs in self.validation_feed.in_order(batch_size, self.worker)
        )
        for inputs, demographics, positions in on_device(batches, self.device):
            logits[positions] = self.kept(inputs, demographics)[:, :outputs]
            rows += len(positions)
        logits = self._sum_over_workers(logits)
        losses = summed_loss(logits, labels, self.targets.positive_weights[:outputs])
        loss = float(losses.sum()) / labels.numel()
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
            "kept": self.kept.state_dict(),
            "best_weights": self.best_weights,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.network.load_state_dict(state["network"])
        self.kept.load_state_dict(state["kept"])
        self.best_weights = state["best_weights"]
        self._enter(self.history[-1].phase)
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
