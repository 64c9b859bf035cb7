"""Where a recipe's networks start: pretrained weights, or a bundle that is to be fine-tuned."""

import math
from dataclasses import dataclass

import torch
from safetensors.torch import load

from raycxr.errors import InputError
from raycxr.inference.bundle import Bundle, Member
from raycxr.models.pretrained import (
    TrunkWeights,
    first_weights,
    resized_weights,
    to_safetensors,
    with_definition,
)
from raycxr.models.settings import ModelSettings
from raycxr.recipes.recipe import Recipe
from raycxr.sources.vocabulary import finding_key
from raycxr.storage import fingerprint

_TRUNK_SHAPE = {"architecture", "conv_layers", "filters"}
_FEATURES_SHAPE = {"dropped_stages", "feature_stages", "pooling"}
_HEAD_SHAPE = _FEATURES_SHAPE | {"dense_layers", "dense_size", "demographics"}
_BY_OUTPUT = ("output.weight", "output.bias", "places")


def start_key(recipe: Recipe, size: int) -> str:
    """Recipes with the same key have the same first weights."""
    key: list[object] = [recipe.model.architecture, recipe.model.weights, size]
    if recipe.start_from:  # these choose among the bundle's members
        key.append(recipe.model.model_dump(include=_TRUNK_SHAPE | _FEATURES_SHAPE))
    return fingerprint(key)


def defined_model(recipe: Recipe) -> ModelSettings:
    """Return the recipe's model, with all that a worker needs to build it."""
    if not recipe.start_from:
        return with_definition(recipe.model)
    bundle = Bundle.open(recipe.start_from)
    definition = bundle.model_of(_nearest_member(bundle, recipe.model, recipe.sizes[0])).definition
    return recipe.model.model_copy(update={"definition": definition}).with_own_code()


def initial_trunk(recipe: Recipe, size: int) -> TrunkWeights | None:
    if not recipe.start_from:
        return first_weights(recipe.model, size)
    bundle = Bundle.open(recipe.start_from)
    manifest, member = bundle.manifest, _nearest_member(bundle, recipe.model, size)
    if not _same(_TRUNK_SHAPE, recipe.model, bundle.model_of(member)):
        raise InputError(
            f"The bundle {bundle.address} has {bundle.model_of(member).architecture}; keep its "
            "architecture to fine-tune it."
        )
    name = member.files["trunk"]
    weights = TrunkWeights(bundle.read(name), manifest.checksums[name], manifest.weights_licence)
    return weights if member.size == size else resized_weights(defined_model(recipe), size, weights)


@dataclass(frozen=True)
class InitialHead:
    model: ModelSettings
    safetensors: bytes  # with NaN for the outputs that start afresh

    def for_model(self, model: ModelSettings) -> bytes | None:
        return self.safetensors if _same(_HEAD_SHAPE, model, self.model) else None


def initial_head(recipe: Recipe, size: int, outputs: list[str]) -> InitialHead | None:
    """Return the bundle's head for these outputs, if it knows any of them."""
    if not recipe.start_from:
        return None
    bundle = Bundle.open(recipe.start_from)
    known = {finding_key(name): row for row, name in enumerate(bundle.manifest.outputs)}
    rows = torch.tensor([known.get(finding_key(name), -1) for name in outputs])
    if (rows < 0).all():
        return None
    member = _nearest_member(bundle, recipe.model, size)
    weights = load(bundle.read(member.files["head"]))
    for name in weights.keys() & _BY_OUTPUT:
        weights[name] = weights[name][rows]
        weights[name][rows < 0] = math.nan
    return InitialHead(bundle.model_of(member), to_safetensors(weights))


def with_own_start(recipe: Recipe) -> Recipe:
    """A further member whose architecture the starting bundle lacks starts from its own weights."""
    if recipe.start_from:
        bundle = Bundle.open(recipe.start_from)
        if not any(_same(_TRUNK_SHAPE, recipe.model, bundle.model_of(it)) for it in bundle.members):
            return recipe.model_copy(update={"start_from": None})
    return recipe


def starts_at_its_size(recipe: Recipe, size: int) -> bool:
    """Say whether the starting bundle has a network of this very size to go on from."""
    start = recipe.start_from
    return bool(start and _nearest_member(Bundle.open(start), recipe.model, size).size == size)


def _nearest_member(bundle: Bundle, model: ModelSettings, size: int) -> Member:
    def distance(member: Member) -> tuple[bool, bool, float]:
        other = bundle.model_of(member)
        differs = [not _same(keys, model, other) for keys in (_TRUNK_SHAPE, _FEATURES_SHAPE)]
        return differs[0], differs[1], abs(math.log(member.size / size))

    return min(bundle.members, key=distance)


def _same(keys: set[str], one: ModelSettings, other: ModelSettings) -> bool:
    return one.model_dump(include=keys) == other.model_dump(include=keys)
