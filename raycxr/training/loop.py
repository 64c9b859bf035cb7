"""The one training loop. It runs alone, or as one of the workers of a process group."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, distributed

from raycxr.data.feeds import Worker
from raycxr.errors import InputError
from raycxr.metrics import mean_auc
from raycxr.models.devices import keep_freed_memory
from raycxr.training.folds import compared_examples, logits_of_mean, on_scale_of
from raycxr.training.job import Epoch, Phase, TrainingJob, phases
from raycxr.training.learner import Learner
from raycxr.training.loss import summed_loss


class DivergedError(InputError):
    """The loss is no longer a number."""


class Training:
    """Iterate `epochs()`. When it ends, `network` holds the best epoch's weights.

    With folds, a learner for each of them keeps step with the one that learns from all examples.
    Their held-out logits stand in for its validation.
    """

    def __init__(self, job: TrainingJob, device: torch.device) -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        self.job, self.settings, self.device = job, job.training, device
        self.worker = Worker()
        if distributed.is_initialized():
            self.worker = Worker(distributed.get_rank(), distributed.get_world_size())
        feed, self.validation_feed = job.train.open_feed(), job.validation.open_feed()
        folds: list[int | None] = [None]
        if job.folds is not None:
            folds = [*folds * (not job.is_trial), *range(job.folds.max() + 1)]
        self.learners = [Learner(job, fold, feed, self.worker, device) for fold in folds]
        self.learner = self.learners[0]  # whose weights are the result
        self.network = self.learner.network
        # So many of the learners are served. Heads on one frozen trunk would hardly differ.
        keeps_folds = job.training.keep_folds and not job.model.is_frozen and not job.is_trial
        self.served = len(self.learners) if keeps_folds else 1
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        self.best_fold_weights: list[dict[str, Tensor]] = []  # where the folds' networks are kept
        self.best_logits = torch.zeros(0)  # of the validation examples
        self.before_step: Callable[[], None] = lambda: None

    def epochs(self) -> Iterator[Epoch]:
        plan = phases(self.job.model, self.settings)
        schedule = [(phase, done) for phase, length in plan for done in range(length)]
        while not (self.history and self.history[-1].is_last):
            started = time.monotonic()
            number = len(self.history) + 1
            phase, done = schedule[number - 1]
            if not done:
                self._enter(phase, done=0)
            losses = [it.train_epoch(number, self.before_step) for it in self.learners]
            train_loss = float(self._sum_over_workers(torch.stack(losses).mean()))
            logits, loss, rows = self._validate()
            if not math.isfinite(train_loss + loss):
                self._stop_at_divergence(train_loss + loss)
                break
            auc = mean_auc(self.job.validation.labels, logits.numpy())
            best = next((epoch for epoch in reversed(self.history) if epoch.is_best), None)
            is_best = best is None or self._merit(loss, auc) > self._merit(
                best.validation_loss, best.validation_auc
            )
            if is_best:
                self.best_weights, *self.best_fold_weights = (
                    deepcopy(it.validated_network.state_dict())
                    for it in self.learners[: self.served]
                )
                self.best_logits = self._on_served_scale(logits)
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
                warning=self._compiler_warning(),
            )
            self.history.append(epoch)
            yield epoch
        self.network.load_state_dict(self.best_weights)

    def _stop_at_divergence(self, loss: float) -> None:
        """A member keeps its best epoch so far. A trial fails, so that the search avoids it."""
        fault = f"The loss became {loss} in epoch {len(self.history) + 1}"
        if self.job.is_trial or not self.history:
            raise DivergedError(f"{fault}; lower training.learning_rate.")
        warning = f"{fault}, so the best earlier epoch is kept; try a lower training.learning_rate."
        self.history[-1] = self.history[-1].model_copy(update={"is_last": True, "warning": warning})

    def _compiler_warning(self) -> str:
        reason, self.network.compile_error = self.network.compile_error, ""
        return reason and (
            f"torch.compile failed ({reason}), so training goes on uncompiled, which is slower; "
            "the usual cause is a machine with no C compiler."
        )

    def any_worker(self, condition: bool) -> bool:
        """Say whether the condition holds on any worker, so that all of them act alike."""
        return bool(self._sum_over_workers(torch.tensor(int(condition), device=self.device)))

    def _enter(self, phase: Phase, done: int) -> None:
        if self.device.type == "cuda" or self.settings.compile is True:
            # A reused process would otherwise run out of recompilations.
            torch.compiler.reset()
        for learner in self.learners:
            learner.enter(phase, done)

    def _merit(self, loss: float, auc: float | None) -> tuple[float, float]:
        """The loss decides between equal AUCs, and where there is none."""
        return (auc or 0.0) * (self.settings.monitor == "auc"), -loss

    def _validate(self) -> tuple[Tensor, float, int]:
        """Return the logits, their loss and the number of rows scored, over all the workers."""
        labels = torch.tensor(self.job.validation.labels, device=self.device)
        logits = torch.zeros_like(labels)
        scored = sum(it.score(self.validation_feed, logits, it.held_out) for it in self.learners)
        rows = int(self._sum_over_workers(torch.tensor(scored, device=self.device)))
        weights = self.learner.targets.positive_weights
        losses = summed_loss(self._sum_over_workers(logits), labels, weights, self.learner.own_loss)
        return logits.cpu(), float(losses.sum()) / labels.numel(), rows

    def _on_served_scale(self, logits: Tensor) -> Tensor:
        """Return the held-out logits as the served networks would give them, for thresholds."""
        folds = self.job.folds
        if folds is None or self.job.is_trial:
            return logits
        sample, rescaled = compared_examples(len(folds)), logits.numpy().copy()
        scores = torch.zeros(len(self.learners), *logits.shape, device=self.device)
        for learner, own_scores in zip(self.learners, scores, strict=True):
            learner.score(self.validation_feed, own_scores, sample)
        scored = self._sum_over_workers(scores).cpu().numpy()
        served = logits_of_mean(scored[: self.served])
        for fold, own in enumerate(scored[1:]):
            if len(shared := sample[folds[sample] != fold]):
                held_out = rescaled[folds == fold]
                rescaled[folds == fold] = on_scale_of(served[shared], own[shared], held_out)
        return torch.from_numpy(rescaled)

    def _sum_over_workers(self, values: Tensor) -> Tensor:
        if self.worker.count > 1:
            distributed.all_reduce(values)
        return values

    def state(self) -> dict[str, Any]:
        """Return all that changes between epochs. The rest derives from the seed and the epoch."""
        return {
            "history": [epoch.model_dump() for epoch in self.history],
            "learners": [learner.state() for learner in self.learners],
            "best_weights": self.best_weights,
            "best_fold_weights": self.best_fold_weights,
            "best_logits": self.best_logits,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.best_weights, self.best_logits = state["best_weights"], state["best_logits"].cpu()
        self.best_fold_weights = state.get("best_fold_weights", [])  # not in format 1
        phase = self.history[-1].phase
        self._enter(phase, done=sum(epoch.phase == phase for epoch in self.history))
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.restore(saved)
