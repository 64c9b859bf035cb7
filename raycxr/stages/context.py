"""A cluster that starts only when a stage has work for it, and the way from DATA to a store."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from types import TracebackType

from raycxr import cluster
from raycxr.data.columns import IMAGE
from raycxr.data.ingest import Ingest
from raycxr.data.source import SourceSettings, read_source
from raycxr.data.store import MANIFEST, Store, is_store
from raycxr.errors import InputError
from raycxr.locks import locked
from raycxr.resources import Capacity
from raycxr.stages.visibility import check_nodes
from raycxr.storage import FULL, Location, StorageError


class Context(ExitStack):
    """Holds the lock on `out` and, from its first use on, the cluster."""

    def __init__(self, out: Location, address: str | None) -> None:
        super().__init__()
        self.out, self.address = out, address
        self._inputs: list[Location] = []  # files that workers must be able to see
        self.enter_context(locked(out))

    @cached_property
    def capacity(self) -> Capacity:
        capacity = self.enter_context(cluster.connected(self.address))
        if capacity.cpus < 1:
            raise InputError(f"No work can ever start on {capacity}; add a node with CPUs.")
        check_nodes(self.out, self._inputs)
        return capacity

    def store(self, data: Store | Ingest) -> Store:
        if isinstance(data, Store):
            self._inputs.append(data.folder / MANIFEST)
            return data
        data.check()
        if not is_store(data.folder):
            data.folder.remove_partial_files()
            self._inputs += [data.source / image for image in data.index[IMAGE][:1]]
            _ = self.capacity
        return data.run()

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


def open_data(
    data: Location,
    settings: SourceSettings,
    sizes: Sequence[int],
    pca_components: int | None,
    store_folder: Location,
) -> Store | Ingest:
    """Open a store, or read a source's labels so that it can be ingested into `store_folder`."""
    if not data.is_dir():
        raise InputError(f"{data} is no folder; give a folder of labelled images, or a store.")
    if not is_store(data):
        return Ingest(data, read_source(data, settings), store_folder, sizes, pca_components)
    if settings != SourceSettings():
        raise InputError(
            f"{data} is a store, whose labels are fixed; leave out --labels and source settings, "
            "or give the source instead."
        )
    store = Store(data)
    store.check_offers(sizes, pca_components)
    return store
