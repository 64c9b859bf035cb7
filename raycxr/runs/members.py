"""The members that a run trains for its ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

from raycxr.recipes.recipe import Recipe
from raycxr.runs.folder import RunFolder
from raycxr.runs.initial_weights import with_own_start
from raycxr.search.record import Trial, runners_up
from raycxr.training.checkpoints import TrainingFolder


@dataclass(frozen=True)
class PlannedMember:
    id: str  # unique in the ensemble; it names the member in the bundle, reports and answers
    size: int
    recipe: Recipe  # with this member's own model and training settings
    folder: TrainingFolder
    grows_from: PlannedMember | None = None  # the member whose weights it starts with

    def __str__(self) -> str:
        size, _, name = self.id.partition("-")
        return f"{size} px ({name})" if name else f"{size} px"

    @property
    def is_optional(self) -> bool:
        """Whether validation may leave it out. Each size's first member always stays."""
        return self.id != str(self.size)


def plan_members(
    best: Recipe, own: Recipe, trials: Sequence[Trial], folder: RunFolder
) -> list[PlannedMember]:
    """Plan a member for each size with the `best` settings, and then the optional ones.

    `own` is the recipe before the search.
    """
    members = _at_sizes(best, best.sizes, "", folder)
    for trial in runners_up(trials, own.ensemble.runners_up):
        recipe = own.with_values(trial.settings)
        if recipe.pca_components == best.pca_components:  # a bundle prepares its images one way
            members += _at_sizes(recipe, own.sizes[:1], f"-trial{trial.number}", folder)
    for name, (recipe, sizes) in own.further_members().items():
        recipe = recipe.model_copy(update={"pca_components": best.pca_components})
        members += _at_sizes(with_own_start(recipe), sizes, f"-{name}", folder)
    by_folder = {str(it.folder.root): it for it in reversed(members)}  # equal settings train once
    return [it for it in members if by_folder[str(it.folder.root)] is it]


def _at_sizes(recipe: Recipe, sizes: list[int], tag: str, folder: RunFolder) -> list[PlannedMember]:
    members: list[PlannedMember] = []
    for size in sizes:
        smaller = members[-1] if members and recipe.training.growing_epochs else None
        members.append(
            PlannedMember(f"{size}{tag}", size, recipe, folder.member(size, recipe), smaller)
        )
    return members
