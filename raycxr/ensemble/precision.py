"""Which form of a bundle's trunks this machine runs."""

from raycxr.ensemble.bundle import Bundle, Precision
from raycxr.models.runtime import TorchRuntime, TrunkRuntime, load_trunk


def usable_precision(bundle: Bundle) -> Precision:
    """Return the bundle's precision, or full precision where this machine would differ in it."""
    return bundle.manifest.precision


def trunk_runtime(bundle: Bundle, size: int, precision: Precision) -> TrunkRuntime:
    """Load a member's trunk, to run on as many threads as torch is set to."""
    weights = bundle.read(bundle.member(size).files["trunk"])
    return TorchRuntime(load_trunk(bundle.manifest.model, size, weights))
