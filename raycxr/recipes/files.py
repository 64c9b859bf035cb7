"""Reading recipes from YAML: the named ones, users' files and `--set`."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from raycxr.errors import InputError
from raycxr.recipes.recipe import Recipe, build_recipe, put
from raycxr.storage import Location, PathInput

DEFAULT_RECIPE = "pneumothorax"
MAX_RECIPE_BYTES = 64 * 1024
MAX_DEPTH = 8  # of nesting, and of recipes that build on one another
_INVISIBLE = {
    "\t": "replace its tabs with spaces",
    "\N{NO-BREAK SPACE}": "replace its no-break spaces, as copied from a web page, with spaces",
}
Overrides = Mapping[str, Any] | Iterable[str]
RecipeInput = PathInput | Recipe | None


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic, to which 1e-4 is a number and a column 007 is not."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [it for it in resolvers if it[0].endswith(":null")]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH or self.check_event(yaml.AliasEvent):
            problem = "aliases and deep nesting are not allowed"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        names = [str(key.value) for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if names.index(names[position]) < position:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        where = f", line {mark.line + 1}" if mark and isinstance(text, bytes) else ""
        source = mark.buffer if mark else ""
        mend = next((f"; {it}" for character, it in _INVISIBLE.items() if character in source), "")
        raise InputError(f"Cannot read {origin}{where}: {problem}{mend}.") from None


def named_recipes() -> dict[str, Path]:
    """A wheel holds the folder inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    files = [*package.parent.glob("search_spaces/*.yaml"), *package.glob("search_spaces/*.yaml")]
    return {file.stem: file for file in sorted(files)}


def load_recipe(recipe: PathInput | Recipe = DEFAULT_RECIPE, overrides: Overrides = ()) -> Recipe:
    """Load a named recipe or a file. Overrides are a mapping, or texts such as "sizes=[256]".

    A key that an override sets is no longer searched, and another backbone stands alone.
    """
    tree = recipe.model_dump(mode="json") if isinstance(recipe, Recipe) else _tree(recipe, None, 0)
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_assignment, overrides)
    _put_all(tree, list(pairs))
    return build_recipe(tree)


def _put_all(tree: dict[str, Any], pairs: list[tuple[str, Any]]) -> None:
    """Set the keys, and take out what would otherwise overrule them."""
    if any("split.validation" in _leaves(*pair) for pair in pairs):
        tree["split"]["folds"] = None  # unless they are set here too
    for key, value in pairs:
        if _is_another_backbone(tree, key, value) and not any(map(_sets_members, pairs)):
            tree["ensemble"]["members"] = {}  # they were chosen to go with the earlier one
        put(tree, key, value)
        for name in _leaves(key, value):
            tree["search"]["space"].pop(name, None)


def _is_another_backbone(tree: dict[str, Any], key: str, value: Any) -> bool:
    given = (
        value if key == "model" and isinstance(value, dict) else {key.removeprefix("model."): value}
    )
    return any(
        given.get(it, own) != own
        for it in ("architecture", "weights")
        if (own := tree["model"][it])
    )


def _sets_members(pair: tuple[str, Any]) -> bool:
    key, value = pair
    return key == "ensemble.members" or (
        key == "ensemble" and isinstance(value, dict) and "members" in value
    )


def _leaves(key: str, value: Any) -> list[str]:
    if not isinstance(value, dict):
        return [key]
    return [leaf for name, inner in value.items() for leaf in _leaves(f"{key}.{name}", inner)]


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as training.epochs=3, not '{text}'.")
    is_yaml = value.strip().startswith(("[", "{")) or value.strip() in ("", "null")
    return key.strip(), _parse(value, f"--set {key}") if is_yaml else value.strip()


def _tree(recipe: PathInput, beside: Location | None, depth: int) -> dict[str, Any]:
    file = _find(recipe, beside)
    text = file.read_bytes(MAX_RECIPE_BYTES + 1)
    if len(text) > MAX_RECIPE_BYTES:
        raise InputError(f"{file} is over {MAX_RECIPE_BYTES // 1024} KB, so it is no recipe.")
    content = _parse(text, str(file))
    if not isinstance(content, dict):
        raise InputError(f"{file} is no recipe; it needs lines such as 'task: findings'.")
    if depth > MAX_DEPTH:
        raise InputError(f"The recipe {file} builds on itself; change its 'base'.")
    base = content.pop("base", None)
    tree = _tree(str(base), file.parent, depth + 1) if base else Recipe().model_dump(mode="json")
    tree.update(name=Path(file.name).stem, description="")
    # The file's own space comes last, so that only an inherited one loses the keys set here.
    pairs = [(str(key), value) for key, value in content.items()]
    _put_all(tree, sorted(pairs, key=lambda pair: pair[0].startswith("search")))
    return tree


def _find(recipe: PathInput, beside: Location | None) -> Location:
    named = named_recipes()
    if isinstance(recipe, str) and recipe in named:
        return Location.of(named[recipe])
    file = beside / str(recipe) if beside else Location.of(recipe)
    if file.exists() and not file.is_dir():
        return file
    nearest = difflib.get_close_matches(str(recipe).lower(), list(named), n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the names are {', '.join(named)}."
    raise InputError(f"'{recipe}' is neither a file nor a named recipe; {hint}")


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
