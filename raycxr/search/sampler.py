"""Optuna's TPE, seeded anew for each trial, so that a resumed search proposes the same trials."""

from typing import Any

from numpy.random import SeedSequence
from optuna import Study
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from raycxr.recipes.recipe import SearchSettings


class RepeatableSampler(BaseSampler):
    def __init__(self, settings: SearchSettings, at_once: int, earlier: int) -> None:
        self.settings, self.at_once = settings, at_once
        # Side by side, trials end out of turn, so a number may have been drawn before the break.
        self.series = earlier if at_once > 1 else 0
        self._tpe = self._for_trial(0)

    def _for_trial(self, number: int) -> TPESampler:
        return TPESampler(
            seed=int(SeedSequence([self.settings.seed, self.series, number]).generate_state(1)[0]),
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
