"""Which form of a bundle's trunks this machine runs."""

from raycxr.ensemble.bundle import Bundle, Precision
from raycxr.models.devices import best_device
from raycxr.models.runtime import TrunkRuntime, full_precision, in_int8
from raycxr.progress import say

INT8_TRUNK = "trunk-int8"


def usable_precision(bundle: Bundle) -> Precision:
    """Return the bundle's precision, unless this machine has a GPU or would differ in int8."""
    if bundle.manifest.precision == "float32" or best_device().type != "cpu":
        return "float32"
    from raycxr.models.int8 import load_int8

    if load_int8(bundle.read(bundle.manifest.members[0].files[INT8_TRUNK])) is None:
        say("This CPU gives other numbers in int8, so the bundle runs in full precision.")
        return "float32"
    return "int8"


def trunk_runtime(bundle: Bundle, size: int, precision: Precision) -> TrunkRuntime:
    """Load a member's trunk, to run on as many threads as torch is set to."""
    files = bundle.member(size).files
    if precision == "int8":
        return in_int8(bundle.read(files[INT8_TRUNK]))
    return full_precision(bundle.manifest.model, size, bundle.read(files["trunk"]))
