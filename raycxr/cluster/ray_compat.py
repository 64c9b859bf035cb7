"""The only module that uses private names of Ray. Each use keeps a promise that Ray's API cannot.

If a name is gone from the installed Ray, raycxr stops. It never goes on and listens in the open.
"""

import ipaddress
import site
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from raycxr.cluster.environment import PRIVATE_ENVIRONMENT, environment
from raycxr.errors import InputError

TESTED_RAY = "2.61"
_TORCH_BACKEND = "ray.train.torch.config"
_CLEANER_MODULE = "ray.train.v2._internal.callbacks.placement_group_callback"


def _private(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except ImportError, AttributeError:
        raise _other_ray(f"{module}.{name}") from None


def _other_ray(missing: str) -> InputError:
    return InputError(
        f"Ray {ray.__version__} has no {missing}, which raycxr needs to keep the cluster and its "
        f"data private; install Ray {TESTED_RAY}."
    )


def _replace(module: str, name: str, value: Any) -> Any:
    """Replace a name that must exist, and return what it held."""
    before = _private(module, name)
    setattr(import_module(module), name, value)
    return before


@contextmanager
def _replaced(module: str, name: str, value: Any) -> Iterator[None]:
    before = _replace(module, name, value)
    try:
        yield
    finally:
        _replace(module, name, before)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Any Ray node started in here listens on loopback alone and contacts nothing outside."""
    start_dashboard = _private("ray._private.services", "start_api_server")
    with tempfile.TemporaryDirectory(prefix="raycxr-") as home:
        # Unless its home has this file, Ray's dashboard process asks three cloud metadata
        # services where it is, even with usage statistics off. Only it gets this home.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")  # for the cluster's token
        user_packages = {"PYTHONUSERBASE": site.getuserbase()}

        def start_dashboard_at_home(*args: Any, **kwargs: Any) -> Any:
            with environment({"HOME": home, **user_packages}):
                return start_dashboard(*args, **kwargs)

        with (
            environment(PRIVATE_ENVIRONMENT),
            # Ray read this from the environment when it was imported.
            _replaced("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False),
            _replaced("ray._private.services", "start_api_server", start_dashboard_at_home),
        ):
            yield


def is_on_loopback() -> bool:
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


def cluster_events_to(receive: Callable[[str], None]) -> AbstractContextManager[None]:
    """Take Ray's notices of lost nodes and workers, which it would print among our results."""

    def print_event(event: dict[str, Any], ignore_prefix: bool = False) -> None:
        receive(" ".join(event["lines"]))

    return _replaced("ray._private.worker", "print_to_stdstream", print_event)


def torch_config(backend: str) -> Any:
    """Return Ray Train's `TorchConfig`. On loopback, its workers meet in a file.

    torch's TCP store listens on every address, with no key, even for one worker.
    """
    config_class = import_module("ray.train.torch").TorchConfig
    if not is_on_loopback():
        return config_class(backend)
    if not hasattr(config_class, "backend_cls"):
        raise _other_ray("TorchConfig.backend_cls")
    set_variables = _private(_TORCH_BACKEND, "_set_torch_distributed_env_vars")
    join_group = _private(_TORCH_BACKEND, "_setup_torch_process_group")

    class MeetingInAFile(_private(_TORCH_BACKEND, "_TorchBackend")):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            folder, count = ray.get_runtime_context().get_temp_dir(), len(worker_group)
            self.folder = tempfile.TemporaryDirectory(prefix="raycxr-", dir=folder)
            group = {"init_method": f"file://{self.folder.name}/rendezvous", "world_size": count}
            worker_group.execute(set_variables)
            start = worker_group.execute_single_async
            ray.get([start(rank, join_group, backend, rank, **group) for rank in range(count)])

        def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
            super().on_shutdown(worker_group, backend_config)
            self.folder.cleanup()

    @dataclass
    class LoopbackConfig(config_class):  # type: ignore[misc, valid-type]
        backend_cls = MeetingInAFile

    return LoopbackConfig(backend)


def torch_trainer_class() -> Any:
    """Return `TorchTrainer`, without the one helper that needs Ray's dashboard where none runs.

    A private cluster has none, and each training would wait 12 s for that helper to give up.
    """
    trainer = import_module("ray.train.torch").TorchTrainer
    cleaner = _private(_CLEANER_MODULE, "PlacementGroupCleanerCallback")
    if _private("ray._private.worker", "get_dashboard_url")():
        return trainer

    class WithoutDashboard(trainer):  # type: ignore[misc, valid-type]
        def _create_default_callbacks(self) -> list[Any]:
            return [it for it in super()._create_default_callbacks() if not isinstance(it, cleaner)]

    return WithoutDashboard


def keep_replica_on_node_address() -> None:
    """Serve would open a replica's port on every interface, even in a loopback cluster."""
    address = _private("ray._common.network_utils", "build_address")(
        ray.util.get_node_ip_address(), 0
    )
    add_port = _private("ray._common.tls_utils", "add_port_to_grpc_server")
    _replace(
        "ray.serve._private.replica",
        "add_port_to_grpc_server",
        lambda server, _: add_port(server, address),
    )


def serve_proxy_address() -> tuple[str, int]:
    """Return where Serve listens. A Serve config sets that out of the application's sight."""
    options = _private("ray.serve.context", "_get_global_client")().http_config
    return options.host, options.port


def by_value(handle: Any) -> Any:
    """Make a handle call over gRPC, so that pixels never enter the object store, which spills."""
    try:
        return handle.options(_by_reference=False)
    except TypeError:
        raise _other_ray("option _by_reference") from None


def forget_serve_client() -> None:
    """Serve would take this cluster's controller, and so its address, for the next cluster's."""
    _private("ray.serve.context", "_disconnect")()
