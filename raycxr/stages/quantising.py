"""A run's int8 trunks, made once from its training images for the features and the bundle."""

import hashlib

from raycxr.data.columns import TRAIN
from raycxr.ensemble.bundle import Bundle, Member, add_file
from raycxr.ensemble.precision import INT8_TRUNK
from raycxr.models.runtime import is_heavy, load_trunk
from raycxr.progress import say
from raycxr.recipe import Recipe
from raycxr.resources import Capacity
from raycxr.stages.cohort import Cohort
from raycxr.storage import Location, fingerprint

SAMPLES = 40


def has_int8_features(recipe: Recipe, size: int, capacity: Capacity) -> bool:
    """Say whether a frozen trunk's features should be those that a bundle in int8 will see."""
    may_reduce = recipe.training.precision == "auto" and not recipe.split.folds
    return may_reduce and _repays(recipe, size, capacity)


def _repays(recipe: Recipe, size: int, capacity: Capacity) -> bool:
    return not capacity.gpus and is_heavy(recipe.model, size)


def int8_trunk(
    weights: bytes, size: int, recipe: Recipe, cohort: Cohort, cache: Location
) -> bytes | None:
    """Return the trunk's int8 form, or None where it has no faithful one."""
    rows = cohort.rows(TRAIN).index.to_numpy()[:SAMPLES]
    identity = [hashlib.sha256(weights).hexdigest(), cohort.store.manifest.fingerprint]
    key = fingerprint([identity, rows.tolist(), recipe.pca_components, recipe.model.trunk_reading])
    file = cache / f"{size}px-{key}.int8"
    if not file.exists():
        from raycxr.models.int8 import quantise  # OpenVINO is loaded only where it is used

        trunk = load_trunk(recipe.model, size, weights)
        samples = cohort.store.pixels(size, recipe.pca_components).read(rows)
        try:
            quantised = quantise(trunk, samples)
        except Exception as error:  # OpenVINO lacks an operation of some of timm's models
            say(f"OpenVINO cannot convert this trunk ({type(error).__name__}).")
            quantised = None
        file.write_bytes(quantised or b"")
    return file.read_bytes() or None


def with_int8(
    bundle: Bundle, recipe: Recipe, cohort: Cohort, cache: Location, capacity: Capacity
) -> Bundle:
    """Add int8 trunks to a draft, where they are wanted. The gate decides whether they are used."""
    wanted = recipe.ensemble.precision
    if wanted == "float32" or (
        wanted == "auto" and not _repays(recipe, bundle.sizes[-1], capacity)
    ):
        return bundle
    if cohort.folds is not None:
        say("With folds, no unseen patients are left to judge int8 on: using full precision.")
        return bundle
    checksums, members = dict(bundle.manifest.checksums), []
    for member in bundle.manifest.members:
        data = int8_trunk(bundle.read(member.files["trunk"]), member.size, recipe, cohort, cache)
        if data is None:
            say(f"The {member.size} px trunk has no faithful int8 form: using full precision.")
            return bundle
        name = add_file(bundle.folder, f"{INT8_TRUNK}.safetensors", data, checksums)
        members.append(Member(size=member.size, files={**member.files, INT8_TRUNK: name}))
    return bundle.with_changes(members=members, checksums=checksums)
