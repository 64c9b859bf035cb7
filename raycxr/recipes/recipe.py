"""A recipe puts the parts' settings together, with a search space over them."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from raycxr.cluster.resources import ResourceSettings
from raycxr.data.splits import SplitSettings
from raycxr.data.tasks import Negatives
from raycxr.errors import InputError
from raycxr.evaluation.inputs import ReportSettings
from raycxr.inference.settings import EnsembleSettings
from raycxr.models.own_code import PREFIX
from raycxr.models.settings import ModelSettings
from raycxr.recipes.hints import unknown_key
from raycxr.settings import Settings
from raycxr.sources.settings import SourceSettings
from raycxr.training.settings import TrainingSettings

Value = bool | int | float | str | None
SEARCHABLE = ("model.", "training.", "pca_components")
_OWN_SECTIONS = ("model", "training")  # in which members may differ
_LISTED_ONLY = ("model.dropped_stages", "model.feature_stages")  # each has features of its own


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


Dimension = Annotated[
    Annotated[Range, Tag("")] | Annotated[list[Value], Field(min_length=1), Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, dict | Range) else " "),
]


class SearchSettings(Settings):
    space: dict[str, Dimension] = {}  # noqa: RUF012 - pydantic copies defaults
    trials: int = Field(default=20, ge=0, le=100_000)
    minutes: float | None = Field(default=None, gt=0)  # no trial starts after this long
    images: int | None = Field(default=None, ge=64)  # the most that a trial trains on
    prune: bool = True
    seed: int = Field(default=0, ge=0)

    @property
    def is_on(self) -> bool:
        return bool(self.space and self.trials)


class TrackingSettings(Settings):
    mlflow: str | None = Field(default=None, pattern="^https?://.")  # a tracking server
    experiment: str = Field(default="raycxr", min_length=1)


class Recipe(Settings):
    name: str = "custom"
    description: str = ""
    task: str | Annotated[list[str], Field(min_length=1)] = "pneumothorax"
    negatives: Negatives = "all"
    sizes: list[Annotated[int, Field(ge=16, le=1024)]] = Field(
        default=[256, 384, 512], min_length=1
    )
    pca_components: int | None = Field(default=None, ge=1)
    start_from: str | None = None  # a bundle to fine-tune
    source: SourceSettings = SourceSettings()
    split: SplitSettings = SplitSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    search: SearchSettings = SearchSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    report: ReportSettings = ReportSettings()
    resources: ResourceSettings = ResourceSettings()
    tracking: TrackingSettings = TrackingSettings()

    @field_validator("sizes")
    @classmethod
    def _ascending(cls, sizes: list[int]) -> list[int]:
        return sorted(set(sizes))

    @model_validator(mode="after")
    def _components_fit(self) -> Self:
        if self.pca_components and self.pca_components > self.sizes[0]:
            raise ValueError("pca_components cannot exceed the smallest size")
        return self

    @model_validator(mode="after")
    def _folds_stay_unseen(self) -> Self:
        if self.split.folds and self.training.growing_epochs:
            raise ValueError(
                "split.folds needs training.growing_epochs=0, since a smaller member has seen "
                "every fold"
            )
        return self

    def own_code(self) -> list[str]:
        """List the user's own functions that training would run."""
        recipes = [self, *(recipe for recipe, _ in self.further_members().values())]
        names = [name for it in recipes for name in (it.model.architecture, it.training.loss)]
        return [name for name in dict.fromkeys(names) if name.startswith(PREFIX)]

    def further_members(self) -> dict[str, tuple[Recipe, list[int]]]:
        """Return the recipe and the sizes of each of `ensemble.members`."""
        sizes, further = self.sizes, {}
        middle = [sizes[len(sizes) // 2]]
        places = {"smallest": sizes[:1], "middle": middle, "largest": sizes[-1:], "each": sizes}
        for name, given in self.ensemble.members.items():
            values = dict(given)
            place = str(values.pop("size", "smallest"))
            if place not in places:
                raise InputError(
                    f"The size of the member {name} is one of {', '.join(places)}, not {place}."
                )
            if re.fullmatch(r"(trial|fold)\d+", name):
                raise InputError(f"raycxr itself names members like {name}; choose another name.")
            if other := [key for key in values if key.partition(".")[0] not in _OWN_SECTIONS]:
                raise InputError(
                    f"The member {name} cannot have its own {other[0]}; set only its size, and "
                    "keys of model and training."
                )
            further[name] = self.with_values(values), places[place]
        return further

    def value(self, key: str) -> Any:
        return reduce(getattr, key.split("."), self)

    def with_values(self, values: Mapping[str, Any]) -> Recipe:
        """Return a copy with these dotted keys set."""
        tree = self.model_dump(mode="json")
        for key, value in values.items():
            put(tree, key, value)
        return _validated(tree)


def put(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A mapping is merged into a section, except that it replaces the space."""
    if key.startswith("search.space."):  # the rest is one name, dots and all
        space, name = tree["search"]["space"], key.removeprefix("search.space.")
        space[name] = value
        if value is None:
            del space[name]
        return
    if key.startswith("source.rename."):  # the rest is the user's own word
        _mapping(tree["source"], "rename")[key.removeprefix("source.rename.")] = value
        return
    if key.startswith("source.per_source.") and key.count(".") > 2:
        name, _, last = key.removeprefix("source.per_source.").rpartition(".")
        _mapping(_mapping(tree["source"], "per_source"), name)[last] = value
        return
    if key not in _KEYS:
        raise unknown_key(key, _KEYS)
    *sections, last = key.split(".")
    section = reduce(dict.__getitem__, sections, tree)
    if key == "search.space":
        if not isinstance(value or {}, dict):
            raise InputError("search.space must map keys to their ranges or lists of choices.")
        section[last] = dict(value or {})
    elif not any(known.startswith(f"{key}.") for known in _KEYS):
        takes_a_list = isinstance(section[last], list) and isinstance(value, str)
        section[last] = [it.strip() for it in value.split(",")] if takes_a_list else value
    elif isinstance(value, dict):
        for name, inner in value.items():
            put(tree, f"{key}.{name}", inner)
    elif value is not None:
        raise InputError(f"{key} is a section, so set one of its keys: {', '.join(section[last])}.")


def _mapping(section: dict[str, Any], name: str) -> dict[str, Any]:
    """Put a copy of the mapping under `name` in its place, to be changed, and return it."""
    given = section.get(name) or {}
    if not isinstance(given, dict):
        raise InputError(f"The recipe's {name} must map names to values, as in {{a: b}}.")
    section[name] = copied = dict(given)
    return copied


def build_recipe(tree: dict[str, Any]) -> Recipe:
    """Validate a recipe, and every end and choice of its search space."""
    recipe = _validated(tree)
    recipe.further_members()
    space: dict[str, Any] = {}
    for key, dimension in recipe.search.space.items():
        if key not in _KEYS:
            raise unknown_key(key, _KEYS)
        if not key.startswith(SEARCHABLE):
            raise InputError(
                f"{key} cannot be searched, since trials are compared on one task and one "
                "validation set; make a run for each value, and use `raycxr compare`."
            )
        if key == "training.growing_epochs":
            raise InputError(
                f"{key} cannot be searched, since trials train the smallest size only."
            )
        values = [recipe.with_values({key: it}).value(key) for it in ends(dimension)]
        is_numeric = key.startswith(("model.", "training.")) and not isinstance(values[0], bool)
        if isinstance(dimension, Range) and (not is_numeric or key in _LISTED_ONLY):
            raise InputError(f"{key} cannot be searched over a range; list its choices.")
        if any(isinstance(it, Settings) for it in values):
            raise InputError(f"{key} is a section; search the keys in it.")
        space[key] = dimension if isinstance(dimension, Range) else list(dict.fromkeys(values))
    return recipe.model_copy(update={"search": recipe.search.model_copy(update={"space": space})})


def ends(dimension: Range | list[Value]) -> list[Value]:
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def _validated(tree: dict[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"] if str(part).strip())
        if not key.startswith("search.space."):  # drop pydantic's names for a union's branches
            key = max((it for it in _KEYS if key.startswith(it)), key=len, default=key)
        if first["input"] is None:
            raise InputError(
                f"The recipe's {key} is empty; give it a value, or leave it out."
            ) from None
        given = "" if isinstance(first["input"], dict) else f", not {str(first['input'])[:60]!r}"
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise InputError(f"The recipe's {key or 'settings'}: {reason}{given}.") from None


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if not field.exclude_if:  # such a field is not the user's to set
            yield prefix + name
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")


_KEYS = tuple(_keys(Recipe))
