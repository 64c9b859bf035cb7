"""What the stages of one command share: the output folder and its lock, the recipe, the cluster."""

from contextlib import ExitStack
from types import TracebackType
from typing import Any, Protocol

import pandas as pd

from raycxr.cluster import connection
from raycxr.cluster.capacity import capacity
from raycxr.cluster.node_checks import check_nodes
from raycxr.cluster.resources import Capacity
from raycxr.data.tasks import task_outputs
from raycxr.errors import InputError
from raycxr.inference.bundle import Bundle
from raycxr.models.settings import untrusted_code
from raycxr.recipes.files import DEFAULT_RECIPE, Overrides, RecipeInput, load_recipe
from raycxr.recipes.recipe import Recipe
from raycxr.runs.finished import recipe_in
from raycxr.runs.folder import RunFolder
from raycxr.runs.initial_weights import initial_trunk, with_own_start
from raycxr.search.space import input_variants
from raycxr.storage import FULL, Location, PathInput, StorageError, claim
from raycxr.storage.locks import locked
from raycxr.tracking.mlflow_log import import_mlflow
from raycxr.training.loss import own_loss


class Labelled(Protocol):
    """A store, or a source whose labels are read and whose images are not yet decoded."""

    @property
    def index(self) -> pd.DataFrame: ...

    @property
    def source_fingerprint(self) -> str: ...


class Workspace(ExitStack):
    """Nothing is written until `claim`, and Ray starts only when a stage asks for `capacity`."""

    def __init__(
        self,
        out: PathInput,
        recipe: Recipe,
        address: str | None,
        marker: str | None = None,
        marker_content: Any = None,
    ) -> None:
        """The file `marker` tells this command's folders from others. A store has its own."""
        super().__init__()
        self.out, self.recipe, self.address = Location.of(out), recipe, address
        self.store_folder = self.out / "store" if marker else self.out
        self.inputs: list[Location] = []  # files that workers must be able to see
        self.data_names: list[str] = []  # what the reports call the data
        self._marker, self._content = marker, marker_content or {"format_version": 1}
        self._is_connected = False

    def claim(self, data: Labelled) -> None:
        """Lock the output folder, and refuse one that holds other work."""
        self.enter_context(locked(self.out))
        if self._marker and claim(self.out, self._marker, self._content) != self._content:
            raise InputError(f"{self.out} was written with other settings; choose another --out.")

    def capacity(self) -> Capacity:
        """Say what the cluster has now, or may start. The first call joins or starts it."""
        if not self._is_connected:
            found = self.enter_context(connection.connected(self.address))
            if found.cpus < 1 and not found.can_grow:
                raise InputError(f"No work can ever start on {found}; add a node with CPUs.")
            check_nodes(self.out, self.inputs)
            self._is_connected = True
        return capacity()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, OSError) and error.errno in FULL:  # Ray writes some files itself
            raise StorageError.of(
                "write", Location.of(error.filename or self.out), error
            ) from error


class Run(Workspace):
    """A workspace whose output folder is a run: the work of one recipe on one dataset."""

    def __init__(self, out: PathInput, recipe: Recipe, address: str | None) -> None:
        super().__init__(out, recipe, address)
        self.folder = RunFolder(self.out)
        self.store_folder = self.folder.store

    def claim(self, data: Labelled) -> None:
        super().claim(data)
        self.folder.open_for(self.recipe)
        self.folder.check_data(data.source_fingerprint)


class TrainingRun(Run):
    def __init__(
        self,
        out: PathInput,
        recipe: RecipeInput,
        overrides: Overrides,
        start_from: PathInput | None,
        address: str | None,
        searches: bool = True,
        trust_code: bool = False,
    ) -> None:
        """Without a recipe, use that of the run in `out`, else that of `start_from`."""
        given = recipe or RunFolder(Location.of(out)).saved_recipe()
        if start_from:
            bundle = Bundle.open(start_from)
            resolved = load_recipe(given or recipe_in(bundle), overrides)
            resolved = resolved.with_values({"start_from": bundle.address})
            if not given and not trust_code and (names := resolved.own_code()):
                raise untrusted_code(names[0])
        else:
            resolved = load_recipe(given or DEFAULT_RECIPE, overrides)
        if resolved.tracking.mlflow:
            import_mlflow()  # if it is missing, say so before the ingest
        super().__init__(out, resolved, address)
        self.searches = searches and resolved.search.is_on

    def claim(self, data: Labelled) -> None:
        """A wrong task, architecture or loss must not wait for the ingest to be found."""
        task_outputs(self.recipe.task, data.index)
        super().claim(data)
        if not self.folder.facts().get("reported"):
            further = [with_own_start(it) for it, _ in self.recipe.further_members().values()]
            for variant in [*input_variants(self.recipe), *further]:
                initial_trunk(variant, self.recipe.sizes[0])
                own_loss(variant.training.loss)
