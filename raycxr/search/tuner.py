"""The search: Ray Tune runs the trials, Optuna proposes them and ASHA stops the weak ones."""

import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from optuna.storages import InMemoryStorage
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from raycxr.cluster.capacity import HEAD
from raycxr.cluster.resources import Placement
from raycxr.errors import InputError
from raycxr.evaluation.text import decimal
from raycxr.progress import duration, say
from raycxr.recipes.recipe import Recipe
from raycxr.search.record import (
    STUDY,
    Record,
    Trial,
    best_so_far,
    next_number,
    pruned_as_complete,
    ranked,
    rebuild_study,
    runners_up,
)
from raycxr.search.sampler import RepeatableSampler
from raycxr.search.space import distributions, own_point
from raycxr.search.trial import PROMOTED_SHARE, RESTARTS, Result, TrialActor, TrialSetup, rungs
from raycxr.storage import StorageError
from raycxr.training.job import Epoch, TrainingJob

# With several workers, Ray Train reserves their resources. The trial only directs them, from the
# head, which no autoscaler or spot market takes away.
DIRECTOR = {HEAD: 0.001}


def _scheduler(recipe: Recipe, earlier: list[Trial]) -> TrialScheduler:
    if not recipe.search.prune:
        return FIFOScheduler()
    first, *_, last = rungs(recipe)
    scheduler = ASHAScheduler("epoch", "auc", "max", last, first, round(1 / PROMOTED_SHARE))
    no_controller: Any = None
    # A resumed search prunes against the trials that came before, as it would have without a break.
    for trial in sorted(earlier, key=lambda it: it.number)[: next_number(earlier) - 1]:
        stand_in: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
        scheduler.on_trial_add(no_controller, stand_in)
        for epoch, auc in enumerate(best_so_far(trial.history), start=1):
            scheduler.on_trial_result(no_controller, stand_in, {"epoch": epoch, "auc": auc})
    return scheduler


class _Proposer(OptunaSearch):
    """Knows the earlier trials, and starts no trial once the time is spent."""

    def __init__(self, recipe: Recipe, earlier: list[Trial], began: float, at_once: int) -> None:
        settings, storage = recipe.search, InMemoryStorage()
        rebuild_study(pruned_as_complete(earlier), recipe, storage)  # as Ray tells Optuna of them
        sampler = RepeatableSampler(settings, at_once, len(earlier))
        point = own_point(recipe)
        first = [point] if point and all(it.settings != point for it in earlier) else None
        super().__init__(distributions(recipe), "auc", "max", first, sampler, STUDY, storage)
        self.deadline = began + 60 * (settings.minutes or float("inf"))
        self.has_proposed = bool(earlier)

    def suggest(self, trial_id: str) -> Any:
        if self.has_proposed and time.monotonic() > self.deadline:
            return Searcher.FINISHED
        self.has_proposed = True
        return super().suggest(trial_id)

    def on_trial_complete(
        self, trial_id: str, result: Result | None = None, error: bool = False
    ) -> None:
        failed = error or bool(result and result["error"])
        super().on_trial_complete(trial_id, None if failed else result, failed)


class _Recorder(tune.Callback):
    def __init__(self, record: Record, trials: list[Trial], recipe: Recipe, began: float) -> None:
        self.record, self.trials, self.recipe, self.began = record, trials, recipe, began
        self.fault: InputError | None = None  # it ends the search, and is held against no trial
        self.warned: set[str] = set()
        self.with_weights = [it for it in trials if it.state == "complete"]

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.last_result["is_fatal"]:
            self.fault = InputError(trial.last_result["error"])
        else:
            self._add(trial, trial.last_result["error"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._add(trial, "Its process was lost each time, as when a machine runs out of memory.")

    def _add(self, finished: Any, error: str) -> None:
        history = [Epoch(**epoch) for epoch in finished.last_result.get("history", [])]
        trial = Trial(
            number=next_number(self.trials),
            finished_at=time.time(),
            settings=finished.config,
            state="failed" if error else "complete" if history[-1].is_last else "pruned",
            history=history,
            seconds=finished.last_result.get("time_total_s", 0.0),
            search_seconds=time.monotonic() - self.began,
            error=error,
        )
        try:
            self.record.add(trial)
        except StorageError as fault:  # raised from here, Tune would bury it in a traceback
            self.fault = fault
            return
        self.trials.append(trial)
        self.with_weights += [trial] * (trial.state == "complete")
        self._remove_beaten_weights()
        for warning in {epoch.warning for epoch in history if epoch.warning} - self.warned:
            self.warned.add(warning)
            say(warning)
        say(
            f"Trial {trial.number} of {self.recipe.search.trials} {trial.state} after "
            f"{len(history)} epochs, {duration(trial.seconds)}: AUC {decimal(trial.auc)}, "
            f"best {decimal(ranked(self.trials)[0].auc)} ({trial.described()}) {error}".rstrip()
        )

    def _remove_beaten_weights(self) -> None:
        leading = [
            ranked(self.trials)[0],
            *runners_up(self.trials, self.recipe.ensemble.runners_up),
        ]
        wanted = [it.settings for it in leading]
        for trial in [it for it in self.with_weights if it.settings not in wanted]:
            self.with_weights.remove(trial)
            with suppress(OSError, StorageError):  # the rest go once the members are trained
                self.record.weights(trial.settings).remove()


@dataclass
class _UntilFault(tune.Stopper):
    recorder: _Recorder

    def __call__(self, trial_id: str, result: Result) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.recorder.fault is not None


def run_trials(
    recipe: Recipe, job_for: Callable[[Recipe], TrainingJob], placement: Placement, record: Record
) -> None:
    """Add trials to the record until it has as many as the recipe asks for."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures go into the record
    earlier = record.trials()
    began = time.monotonic() - max((trial.search_seconds for trial in earlier), default=0)
    scratch = record.running
    scratch.remove()
    alone = {"CPU": placement.cpus, "GPU": placement.gpus}
    bundle = alone if placement.workers == 1 else DIRECTOR
    recorder = _Recorder(record, list(earlier), recipe, began)
    actor = tune.with_parameters(TrialActor, shared=TrialSetup(recipe, job_for, placement, record))
    actor = tune.with_resources(actor, tune.PlacementGroupFactory([bundle]))
    actor.__qualname__ = TrialActor.__name__  # which Ray's dashboard shows
    with warnings.catch_warnings(action="ignore"):  # Optuna's notes on experimental features
        tune.Tuner(
            actor,
            tune_config=tune.TuneConfig(
                search_alg=_Proposer(recipe, earlier, began, placement.at_once),
                scheduler=_scheduler(recipe, earlier),
                num_samples=recipe.search.trials - len(earlier),
                max_concurrent_trials=placement.at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="raycxr-search",
                storage_path=scratch.path,
                storage_filesystem=scratch.fs,
                callbacks=[recorder],
                stop=_UntilFault(recorder),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                verbose=0,
            ),
        ).fit()
    with suppress(OSError):  # a stopped trial may still be at it; the next search tries again
        scratch.remove()
    if recorder.fault:
        raise recorder.fault
