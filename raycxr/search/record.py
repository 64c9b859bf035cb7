"""One small file for each finished trial is the record of a search. All else derives from it."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate, count
from typing import Literal, Self

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState
from pydantic import model_validator

from raycxr.errors import InputError
from raycxr.evaluation.text import decimal, table
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe, SearchSettings, Value
from raycxr.search.space import distributions
from raycxr.settings import Settings
from raycxr.storage import DamagedFileError, Location, fingerprint
from raycxr.training.job import Epoch

STUDY = "raycxr"
FEWEST_FOR_IMPORTANCE = 4
_FILE = re.compile(r"[0-9]{5,6}\.json")
_WEIGHTS = "weights"
_say_once = cache(say)  # a run reads its record many times
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Trial(Settings):
    number: int
    settings: dict[str, Value]
    state: Literal["complete", "pruned", "failed"]
    history: list[Epoch]
    seconds: float
    search_seconds: float  # how long the search had run when this trial ended
    error: str = ""
    finished_at: float | None = None  # Unix time

    @model_validator(mode="after")
    def _has_a_result(self) -> Self:
        if self.state != "failed" and not self.history:
            raise ValueError("only a failed trial can have no epochs")
        return self

    @property
    def auc(self) -> float | None:
        return None if self.state == "failed" else best_so_far(self.history)[-1]

    def described(self) -> str:
        values = (f"{key.rpartition('.')[2]}={_short(it)}" for key, it in self.settings.items())
        return ", ".join(values)


def best_so_far(history: Sequence[Epoch]) -> list[float]:
    return list(accumulate((epoch.validation_auc or 0.0 for epoch in history), max))


def _short(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Record:
    folder: Location

    @property
    def running(self) -> Location:
        """The unfinished trials' checkpoints, and Ray Tune's own files."""
        return self.folder / "running"

    def weights(self, settings: dict[str, Value]) -> Location:
        """The network of a trial that ran to its end, until the members are trained."""
        return self.folder / _WEIGHTS / f"{fingerprint(sorted(settings.items()))}.safetensors"

    def remove_weights(self) -> None:
        (self.folder / _WEIGHTS).remove()

    def trials(self) -> list[Trial]:
        """Return the trials by number. One whose file is damaged is left out, to be run again."""
        found = (self.read(number, time) for number, time in self.write_times().items())
        return [trial for trial in found if trial]

    def write_times(self) -> dict[int, float]:
        """Return when each trial's file was written, by the trial's number."""
        files = (self.folder / "trials").write_times().items()
        return dict(sorted((int(name[:-5]), at) for name, at in files if _FILE.fullmatch(name)))

    def read(self, number: int, written_at: float) -> Trial | None:
        """Return a trial, or None if its file is damaged. Without a time, it gets its file's."""
        try:
            trial = self._file(number).parse(Trial.model_validate_json)
        except DamagedFileError:
            trial = None
        if trial is None or trial.number != number:
            _say_once(
                f"{self._file(number)} is empty or damaged, so trial {number} is left out until "
                "the search runs it again."
            )
            return None
        return trial.model_copy(update={"finished_at": trial.finished_at or written_at})

    def add(self, trial: Trial) -> None:
        self._file(trial.number).write_json(trial.model_dump())

    def _file(self, number: int) -> Location:
        return self.folder / "trials" / f"{number:05d}.json"


def next_number(trials: Sequence[Trial]) -> int:
    """Return the lowest free number, which is that of a damaged trial if there is one."""
    taken = {trial.number for trial in trials}
    return next(number for number in count(1) if number not in taken)


def is_finished(trials: Sequence[Trial], settings: SearchSettings) -> bool:
    spent = max((trial.search_seconds for trial in trials), default=0)
    is_late = settings.minutes is not None and spent >= 60 * settings.minutes
    return not settings.is_on or len(trials) >= settings.trials or is_late


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Best first. The loss breaks no ties, since it depends on each trial's class weights."""
    return sorted(trials, key=lambda it: (-(it.auc or -1), it.state != "complete", it.number))


def runners_up(trials: Sequence[Trial], count: int) -> list[Trial]:
    """Return the best that ran to their end, after the very best."""
    return [it for it in ranked(trials)[1:] if it.state == "complete"][:count]


def best_settings(trials: Sequence[Trial]) -> dict[str, Value]:
    if trials and all(trial.state == "failed" for trial in trials):
        raise InputError(f"All {len(trials)} trials failed; the first said: {trials[0].error}")
    return ranked(trials)[0].settings if trials else {}


def trials_table(trials: Sequence[Trial]) -> str:
    keys = list(trials[0].settings)
    rows = [["Trial", "Validation AUC", "State", "Epochs", *(k.rpartition(".")[2] for k in keys)]]
    rows += [
        [str(it.number), decimal(it.auc), it.state, str(len(it.history))]
        + [_short(it.settings[key]) for key in keys]
        for it in ranked(trials)
    ]
    return table(rows)


def rebuild_study(
    trials: Sequence[Trial], recipe: Recipe, storage: InMemoryStorage | None = None
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(storage=storage, study_name=STUDY, direction="maximize")
    study.add_trials(as_optuna(trial, recipe) for trial in trials)
    return study


def as_optuna(trial: Trial, recipe: Recipe) -> FrozenTrial:
    frozen = optuna.trial.create_trial(
        state=_STATES[trial.state],
        value=trial.auc,
        params=trial.settings,
        distributions=distributions(recipe),
        intermediate_values=dict(enumerate(best_so_far(trial.history), start=1)),
        # Optuna numbers trials by their position, from 0.
        user_attrs={"trial": trial.number, "seconds": round(trial.seconds), "error": trial.error},
    )
    if trial.finished_at:
        frozen.datetime_complete = datetime.fromtimestamp(trial.finished_at)
        frozen.datetime_start = frozen.datetime_complete - timedelta(seconds=trial.seconds)
    return frozen


def pruned_as_complete(trials: Sequence[Trial]) -> list[Trial]:
    complete = {"state": "complete"}
    return [it.model_copy(update=complete) if it.state == "pruned" else it for it in trials]


def importance(trials: Sequence[Trial], recipe: Recipe) -> dict[str, float]:
    """Return each hyperparameter's importance for the AUC. A pruned trial counts with its best."""
    scored = [it for it in pruned_as_complete(trials) if it.auc is not None]
    if len(scored) < FEWEST_FOR_IMPORTANCE or len({it.auc for it in scored}) == 1:
        return {}
    with warnings.catch_warnings(action="ignore"):  # Optuna calls its evaluator experimental
        # Optuna 4's default evaluator is random, so the report and the dashboard would differ.
        evaluator = PedAnovaImportanceEvaluator()
        return get_param_importances(rebuild_study(scored, recipe), evaluator=evaluator)
