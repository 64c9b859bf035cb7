"""The recipe that a finished bundle brings to a command on other data."""

from typing import Any

from raycxr.errors import InputError
from raycxr.inference.bundle import Bundle
from raycxr.recipes.files import Overrides, load_recipe
from raycxr.recipes.recipe import Recipe

# A bundle leaves its site, so its recipe names none of that site's tables, columns and servers. And
# what a user has said about one dataset's patient ids does not hold for the next.
PRIVATE_KEYS: Any = {
    **dict.fromkeys(("source", "start_from", "resources", "report", "search", "tracking"), True),
    "split": {"same_patient_ids"},
}


def recipe_in(bundle: Bundle) -> Recipe:
    """A bundle may come from anyone, so keys that it should not have are ignored."""
    recipe = Recipe(**Recipe(**bundle.manifest.recipe).model_dump(exclude=PRIVATE_KEYS))
    names = {part for member in bundle.members for part in member.id.split("-")}
    chosen = {name: it for name, it in recipe.ensemble.members.items() if name in names}
    return recipe.with_values({"ensemble.members": chosen})


def recipe_of(
    bundle: Bundle, defaults: Overrides, overrides: Overrides, free: tuple[str, ...]
) -> Recipe:
    """Return the bundle's recipe, of which the user's `overrides` may change the `free` keys."""
    trained = load_recipe(recipe_in(bundle), defaults)
    recipe = load_recipe(trained, overrides)
    allowed = trained.with_values({key: recipe.value(key) for key in free if "." in key})
    for key in Recipe.model_fields.keys() - free:
        if recipe.value(key) != allowed.value(key):
            raise InputError(f"A finished bundle's {key} is fixed; set only {', '.join(free)}.")
    return recipe.with_values({"sizes": bundle.sizes})
