"""A run's trunks in their quantised form, made once for both the cached features and the bundle."""

import hashlib

from safetensors import SafetensorError
from safetensors.numpy import load, save

from raycxr.cluster.resources import Capacity
from raycxr.data.node_copies import nearest_reader
from raycxr.inference.bundle import Bundle, add_file
from raycxr.inference.precision import stored_trunk
from raycxr.models.cost import is_heavy
from raycxr.models.settings import ModelSettings
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.cohort import Cohort
from raycxr.runs.workspace import Run
from raycxr.runtimes.interface import StoredTrunk
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED, trunk_part
from raycxr.runtimes.registry import convert_trunk
from raycxr.sources.columns import TRAIN
from raycxr.storage import fingerprint

SAMPLES = 40
NO_FAITHFUL_FORM = save({})


def is_worth_quantising(model: ModelSettings, size: int, capacity: Capacity) -> bool:
    return not capacity.gpus and is_heavy(model, size)


def reduces_features(recipe: Recipe, model: ModelSettings, size: int, capacity: Capacity) -> bool:
    """Say whether cached features are made in the reduced precision that the bundle will try."""
    # With folds, thresholds rest on these features, and only that bundle can undo their shift.
    is_needed_exact = recipe.split.folds and recipe.ensemble.precision not in ("auto", QUANTISED)
    is_allowed = recipe.training.precision == "auto" and not is_needed_exact
    return is_allowed and is_worth_quantising(model, size, capacity)


def quantised_trunk(
    full: StoredTrunk, cohort: Cohort, run: Run, components: int | None
) -> bytes | None:
    """Return the quantised trunk, or None where it has no faithful form."""
    rows = cohort.rows(TRAIN).index.to_numpy()[:SAMPLES]
    identity = [hashlib.sha256(full.data).hexdigest(), cohort.store.manifest.fingerprint]
    key = fingerprint([identity, rows.tolist(), components, full.model.trunk_reading])
    file = run.folder.features / f"{full.size}px-{key}.{QUANTISED}"
    if not file.exists() or not _is_whole(data := file.read_bytes()):
        samples = nearest_reader(cohort.store.pixels(full.size, components))(rows)
        data = convert_trunk(full, samples, QUANTISED) or NO_FAITHFUL_FORM
        file.write_bytes(data)
    return None if data == NO_FAITHFUL_FORM else data


def _is_whole(data: bytes) -> bool:
    try:
        load(data)
    except SafetensorError:
        return False
    return True


def with_quantised_trunks(draft: Bundle, cohort: Cohort, run: Run) -> Bundle:
    """Add quantised trunks, where wanted. The gate decides whether they are used."""
    wanted, capacity = run.recipe.ensemble.precision, run.capacity()
    if wanted == "auto":
        trunks = [(draft.model_of(it), it.size) for it in draft.members]
        is_wanted = any(is_worth_quantising(*it, capacity) for it in trunks)
    else:
        is_wanted = wanted == QUANTISED
    if not is_wanted or draft.own_code():
        return draft
    checksums, members, part = dict(draft.manifest.checksums), [], trunk_part(QUANTISED)
    for member in draft.members:
        full = stored_trunk(draft, member, FULL_PRECISION)
        data = quantised_trunk(full, cohort, run, draft.manifest.pca_components)
        if data is None:
            say(f"Member {member.id} has no faithful {QUANTISED} form.")
            return draft
        name = add_file(draft.folder, f"{part}.safetensors", data, checksums)
        members.append(member.model_copy(update={"files": {**member.files, part: name}}))
    return draft.with_changes(members=members, checksums=checksums)
