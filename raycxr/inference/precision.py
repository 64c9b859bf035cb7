"""Which of a bundle's precisions this machine runs."""

from raycxr.inference.bundle import Bundle, Member
from raycxr.models.devices import best_device
from raycxr.progress import say
from raycxr.runtimes.graph_cache import graph_file
from raycxr.runtimes.interface import StoredTrunk
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED, Precision, trunk_part
from raycxr.runtimes.registry import is_fast_here, try_to_load


def stored_trunk(bundle: Bundle, member: Member, precision: Precision) -> StoredTrunk:
    name = member.files[trunk_part(precision)]
    data, checksum = bundle.read(name), bundle.manifest.checksums[name]
    return StoredTrunk(bundle.model_of(member), member.size, data, precision, checksum)


def is_converted(bundle: Bundle, member: Member, precision: Precision) -> bool:
    """Say whether the trunk lies ready as a graph, so that loading it builds no module."""
    if precision == QUANTISED:
        return True
    checksum = bundle.manifest.checksums[member.files[trunk_part(precision)]]
    file = graph_file(bundle.model_of(member), member.size, checksum)
    return best_device().type == "cpu" and file.exists()


def usable_precision(bundle: Bundle) -> Precision:
    """Return the bundle's precision, unless it does not suit this device or differs on it."""
    wanted = bundle.manifest.precision
    if wanted == FULL_PRECISION or not is_fast_here(wanted):
        return FULL_PRECISION
    if wanted == QUANTISED and not try_to_load(stored_trunk(bundle, bundle.members[0], wanted)):
        say(f"This machine gives other numbers in {wanted}, so the bundle runs in full precision.")
        return FULL_PRECISION
    return wanted
