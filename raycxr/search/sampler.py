"""Optuna's TPE, seeded anew for each trial, so that a resumed search proposes the same trials."""

from typing import Any

from optuna import Study
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from raycxr.recipes.recipe import SearchSettings


class RepeatableSampler(BaseSampler):
    def __init__(self, settings: SearchSettings, at_once: int) -> None:
        self.settings, self.at_once = settings, at_once
        self._tpe = self._for_trial(0)

    def _for_trial(self, number: int) -> TPESampler:
        return TPESampler(
            seed=(self.settings.seed * 100_003 + number) % 2**32,
            n_startup_trials=min(10, max(3, self.settings.trials // 3)),
            constant_liar=self.at_once > 1,
        )

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._tpe = self._for_trial(trial.number)

    def infer_relative_search_space(self, *arguments: Any) -> Any:
        return self._tpe.infer_relative_search_space(*arguments)

    def sample_relative(self, *arguments: Any) -> Any:
        return self._tpe.sample_relative(*arguments)

    def sample_independent(self, *arguments: Any) -> Any:
        return self._tpe.sample_independent(*arguments)
