"""The precisions that suit a cluster's workers, whose hardware may differ from the driver's."""

from collections.abc import Callable, Iterator
from functools import partial

from raycxr.cluster.parallel import map_on_workers
from raycxr.inference.bundle import Bundle
from raycxr.inference.precision import usable_precision
from raycxr.models.cost import is_heavy
from raycxr.progress import say
from raycxr.runs.workspace import Workspace
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED, Precision, trunk_part
from raycxr.runtimes.registry import half_precision


def workers_precision(bundle: Bundle, workspace: Workspace) -> Precision:
    """Return the bundle's precision, unless the workers cannot run it."""
    if bundle.manifest.precision == FULL_PRECISION:
        return FULL_PRECISION
    return _ask_a_worker(partial(usable_precision, bundle), workspace)


def workers_half_precision(workspace: Workspace) -> Precision | None:
    return _ask_a_worker(half_precision, workspace)


def precisions_to_try(bundle: Bundle, workspace: Workspace) -> Iterator[Precision]:
    """Yield the reduced precisions that the gate is to judge, the fastest first."""
    wanted, members = workspace.recipe.ensemble.precision, bundle.members
    if wanted in ("auto", QUANTISED) and trunk_part(QUANTISED) in members[0].files:
        yield QUANTISED
    if wanted in (FULL_PRECISION, QUANTISED):
        return
    if wanted == "auto" and not any(is_heavy(bundle.model_of(it), it.size) for it in members):
        return
    half = workers_half_precision(workspace)
    if half and wanted in ("auto", half):
        yield half
    elif wanted != "auto":
        say(f"This hardware does not compute in {wanted}: using full precision.")


def _ask_a_worker[Result](question: Callable[[], Result], workspace: Workspace) -> Result:
    placement = workspace.capacity().place_scoring(workspace.recipe.resources, 1)
    return map_on_workers(lambda: lambda _: question(), [[0]], "Precision", placement)[0]
