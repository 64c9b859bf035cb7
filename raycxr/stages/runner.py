"""The stages of a run. Each skips the work that its folder shows to be finished."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial

from scipy.special import expit

from raycxr.data.columns import TRAIN
from raycxr.ensemble.assembly import draft_bundle
from raycxr.ensemble.bundle import MANIFEST, Bundle
from raycxr.errors import InputError
from raycxr.evaluation.text import decimal
from raycxr.progress import duration, say
from raycxr.recipe import Recipe
from raycxr.resources import Placement
from raycxr.search.record import Trial, best_settings, is_finished, trials_table
from raycxr.search.space import corners
from raycxr.search.tuner import run_trials
from raycxr.stages.cohort import Cohort
from raycxr.stages.context import Context
from raycxr.stages.estimate import describe
from raycxr.stages.origin import first_trunk
from raycxr.stages.preparation import INPUT_KEYS, Preparer
from raycxr.stages.quantising import with_int8
from raycxr.stages.run_folder import RunFolder
from raycxr.stages.validation import calibrated
from raycxr.training.distributed import train_distributed
from raycxr.training.job import TrainingJob, can_cache_features

QUIET_EPOCH_SECONDS = 1.0  # quicker epochs get no line of their own


def variants(recipe: Recipe) -> list[Recipe]:
    """List a recipe for each kind of input that the search may need."""
    found = []
    for corner in corners(recipe, INPUT_KEYS) if recipe.search.is_on else [{}]:
        with suppress(InputError):  # a trial that draws this mix fails, with the reason
            found.append(recipe.with_values(corner))
    return found


class Stages:
    def __init__(self, recipe: Recipe, cohort: Cohort, run: RunFolder, context: Context) -> None:
        self.recipe, self.cohort, self.run, self.context = recipe, cohort, run, context
        self.will_search = False

    @cached_property
    def _preparer(self) -> Preparer:
        """Reached just before the first long work, so it also says what that will be."""
        capacity, recipe = self.context.capacity, self.recipe
        self._place([recipe], len(recipe.sizes), recipe.resources.workers)  # fail now, not later
        trials = (recipe.search.trials - len(self.run.search.trials())) * self.will_search
        say(describe(recipe, self.cohort.counts(), trials, capacity))
        return Preparer(self.cohort, capacity, self.run.features)

    def _place(self, recipes: list[Recipe], jobs: int, workers: int | None) -> Placement:
        resources = self.recipe.resources
        on_features = all(can_cache_features(it.model, it.training) for it in recipes)
        if on_features:  # a head alone is quickest on one core
            only = {"gpus_per_worker": 0, "cpus_per_worker": 1}
            resources, workers = resources.model_copy(update=only), workers or 1
        is_heavy = not on_features and not all(it.model.is_plain for it in recipes)
        batch_size = min(self.recipe.training.batch_size, len(self.cohort.rows(TRAIN)))
        if 2 * (workers or 1) > batch_size:
            raise InputError(
                f"A batch of {batch_size} images is too small for {workers} workers; raise "
                "training.batch_size, or use fewer workers."
            )
        return self.context.capacity.place(resources, jobs, workers, batch_size, is_heavy)

    def search(self) -> list[Trial]:
        recipe, record = self.recipe, self.run.search
        if not is_finished(record.trials(), recipe.search):
            self.will_search = True
            resources, size = recipe.resources, recipe.sizes[0]
            # Trials that run side by side cannot learn from one another.
            at_once = resources.concurrent_trials or max(2, recipe.search.trials // 3)
            at_once = min(at_once, recipe.search.trials - len(record.trials()))
            placement = self._place(variants(recipe), at_once, resources.trial_workers)
            supplies = self._preparer.prepare(variants(recipe), [size])
            say(f"Searching, {placement}")
            run_trials(recipe, partial(supplies.job, size=size), placement, record)
            say(trials_table(record.trials()))
        return record.trials()

    def best(self) -> Recipe:
        """Return the recipe with the settings of the best trial so far, if there is one."""
        return self.recipe.with_values(best_settings(self.run.search.trials()))

    def train_members(self, best: Recipe) -> None:
        sizes = [size for size in best.sizes if not self.run.member(size, best).is_finished()]
        if not sizes:
            return
        grows = bool(best.training.growing_epochs)  # each member then waits for the one before
        placement = self._place([best], 1 if grows else len(sizes), best.resources.workers)
        supplies = self._preparer.prepare([best], sizes)
        say(f"Training members, {placement}")
        train = partial(self._train_member, best, placement)
        threads = ThreadPoolExecutor(placement.at_once)
        try:
            # Side by side, the largest takes longest, so it starts first.
            jobs = [supplies.job(best, size) for size in sorted(sizes, reverse=not grows)]
            list(threads.map(train, jobs))
        except BaseException:
            for size in sizes:
                self.run.member(size, best).ask_to_stop()
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _train_member(self, best: Recipe, placement: Placement, job: TrainingJob) -> None:
        folder, position = self.run.member(job.size, best), best.sizes.index(job.size)
        if best.training.growing_epochs and position:
            smaller = self.run.member(best.sizes[position - 1], best)
            if not smaller.is_finished():
                return  # it has failed, and its error is on its way
            # A bundle that is fine-tuned has a member of this size to go on from.
            job = job.grown_from(None if best.start_from else smaller.weights.read_bytes)
        for epoch in train_distributed(job, placement, folder):
            if epoch.seconds > QUIET_EPOCH_SECONDS:
                say(
                    f"{job.size} px, epoch {epoch.epoch} ({epoch.phase}): "
                    f"loss {epoch.train_loss:.3f}, validation AUC {decimal(epoch.validation_auc)}, "
                    f"{duration(epoch.seconds)}"
                )
        history = folder.history()
        kept = [epoch for epoch in history if epoch.is_best][-1]
        say(
            f"{job.size} px is trained: kept epoch {kept.epoch} of {len(history)}, "
            f"validation AUC {decimal(kept.validation_auc)}"
        )

    def assemble(self, best: Recipe) -> Bundle:
        # The bundle leaves this site, so it names none of its paths and columns.
        private = {"source", "start_from", "resources", "report", "search"}
        recipe = best.model_dump(mode="json", exclude=private)
        if (self.run.bundle / MANIFEST).exists():
            bundle = Bundle.open(self.run.bundle)
            if Recipe(**bundle.manifest.recipe) == Recipe(**recipe):
                return bundle
        draft = draft_bundle(
            self.run.bundle,
            {size: self.run.member(size, best).weights for size in best.sizes},
            {size: first_trunk(best, size) for size in best.sizes},
            best.model,
            self.cohort.outputs,
            best.pca_components,
        )
        draft = with_int8(draft, best, self.cohort, self.run.features, self.context.capacity)
        out_of_fold = {
            size: expit(self.run.member(size, best).held_out_logits())
            for size in best.sizes
            if self.cohort.folds is not None
        }
        draft = draft.with_changes(recipe=recipe)
        bundle = calibrated(draft, self.cohort, best, self.context, out_of_fold)
        bundle.publish()
        return bundle
