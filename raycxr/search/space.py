"""A recipe's search space, in Optuna's terms."""

from contextlib import suppress
from itertools import product

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from raycxr.errors import InputError
from raycxr.recipes.recipe import Range, Recipe, Value, ends

# The keys that decide what a training is fed.
INPUT_KEYS = (
    *("model.architecture", "model.weights", "model.pooling"),
    *("model.dropped_stages", "model.feature_stages", "model.mirror", "model.finetune_stages"),
    *("training.augmentation", "training.mixup", "training.precision", "pca_components"),
    "training.loss",
)


def distributions(recipe: Recipe) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for key, dimension in recipe.search.space.items():
        if not isinstance(dimension, Range):
            space[key] = CategoricalDistribution(dimension)
        elif isinstance(recipe.with_values({key: dimension.low}).value(key), int):
            space[key] = IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
        else:
            space[key] = FloatDistribution(dimension.low, dimension.high, dimension.log)
    return space


def own_point(recipe: Recipe) -> dict[str, Value] | None:
    """Return the recipe's own values, where all of them lie in its space."""
    point = {key: recipe.value(key) for key in recipe.search.space}

    def holds(dimension: Range | list[Value], value: Value) -> bool:
        if isinstance(dimension, Range):
            return isinstance(value, int | float) and dimension.low <= value <= dimension.high
        return value in dimension

    return (
        point
        if all(map(holds, recipe.search.space.values(), point.values(), strict=True))
        else None
    )


def input_variants(recipe: Recipe) -> list[Recipe]:
    """List a recipe for each kind of input that the search may need."""
    space = recipe.search.space if recipe.search.is_on else {}
    choices = {key: ends(it) for key, it in space.items() if key.startswith(INPUT_KEYS)}
    variants = []
    for values in product(*choices.values()):
        with suppress(InputError):  # a trial that draws this mix fails, with the reason
            variants.append(recipe.with_values(dict(zip(choices, values, strict=True))))
    return variants
