"""A recipe's search space, in Optuna's terms."""

from itertools import product

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from raycxr.recipe import Range, Recipe, Value, ends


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

    return point if all(map(holds, recipe.search.space.values(), point.values())) else None


def corners(recipe: Recipe, prefixes: tuple[str, ...]) -> list[dict[str, Value]]:
    """Combine the choices, and the ends of the ranges, of the keys that start so."""
    chosen = {key: ends(it) for key, it in recipe.search.space.items() if key.startswith(prefixes)}
    return [dict(zip(chosen, values, strict=True)) for values in product(*chosen.values())]
