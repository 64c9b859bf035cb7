"""Join a Ray cluster, or start a private one that stays on loopback and leaves nothing behind."""

import json
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil
import ray

from raycxr.cluster import watchdog
from raycxr.cluster.capacity import capacity
from raycxr.cluster.environment import ENVIRONMENT, environment
from raycxr.cluster.limits import object_store_bytes, usable_cpus, usable_memory
from raycxr.cluster.ray_compat import cluster_events_to, is_on_loopback, loopback_only
from raycxr.cluster.resources import Capacity
from raycxr.errors import InputError, reason_of
from raycxr.progress import say

DASHBOARD_SWITCH = "RAYCXR_RAY_DASHBOARD"
ANSWER_SECONDS = 5
# A node is yet to start, which `explaining_waits` says; and Ray Train's own helpers are many.
_HARMLESS_NOTICES = ("infeasible resource requests", "worker processes have been started")
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str | None = None, **private_options: Any) -> Iterator[Capacity]:
    """Use the cluster that this process is on, else the one named, else a private one.

    `private_options` go to `ray.init` when a private cluster is started.
    """
    defaults = {name: value for name, value in ENVIRONMENT.items() if name not in os.environ}
    address = address or os.environ.get("RAY_ADDRESS")
    joins = address and address != "local"
    with environment(defaults), _termination_as_exit():
        if ray.is_initialized():
            yield capacity()
            return
        starting = _joined(address, defaults) if address and joins else _started(private_options)
        # `ray.init` sets a handler for SIGTERM of its own.
        with cluster_events_to(_say_briefly), starting as dashboard, _termination_as_exit():
            found = capacity()
            say(f"Ray: {'joined' if joins else 'started a private cluster of'} {found}")
            if dashboard:
                say(f"Ray's dashboard: http://{dashboard.removeprefix('http://')}")
            yield found


def _say_briefly(event: str) -> None:
    if not any(notice in event for notice in _HARMLESS_NOTICES):
        say(f"Ray: {' '.join(event.split()).partition('. ')[0][:300]}")


@contextmanager
def _joined(address: str, variables: dict[str, str]) -> Iterator[str | None]:
    if "://" in address:
        raise InputError(
            f"{address} is for Ray's job or client server; use `ray job submit` with it, or give "
            "the head's HOST:PORT (6379 by default) from a machine of the cluster."
        )
    try:
        _knock(address)
        session = ray.init(address, runtime_env={"env_vars": variables, **_code()}, **_QUIET)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        ray.shutdown()
        reason = reason_of(error)
        raise InputError(
            f"Cannot join the Ray cluster at {address} ({reason}); check --address and RAY_ADDRESS."
        ) from error
    try:
        yield session.dashboard_url
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        return  # such as "auto", which Ray resolves or refuses at once
    deadline = time.monotonic() + ANSWER_SECONDS
    # To Ray, localhost means the address that this machine's node listens on.
    own = [ray.util.get_node_ip_address()] if host in ("localhost", "127.0.0.1") else []
    while time.monotonic() < deadline:
        for candidate in (host.strip("[]"), *own):
            with (
                suppress(OSError),
                socket.create_connection((candidate, int(port)), ANSWER_SECONDS),
            ):
                return
        time.sleep(0.2)
    raise TimeoutError(f"no head answered in {ANSWER_SECONDS} s")


def _code() -> dict[str, list[str]]:
    """Send the workers this very raycxr, unless the Ray job names the modules to send."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    is_named = "py_modules" in job.get("runtime_env", {})
    return {} if is_named else {"py_modules": [str(Path(__file__).parents[1])]}


@contextmanager
def _started(options: dict[str, Any]) -> Iterator[str | None]:
    defaults = {"include_dashboard": os.environ.get(DASHBOARD_SWITCH) == "1", **_own_share()}
    earlier = set(psutil.Process().children())
    of_ray: set[psutil.Process] = set()
    with loopback_only(), ExitStack() as after_shutdown:
        try:
            session = ray.init("local", **{**_QUIET, **defaults, **options})
            of_ray = set(psutil.Process().children()) - earlier
            if not is_on_loopback():
                raise InputError(
                    f"Ray {ray.__version__} did not keep the private cluster on loopback, so it "
                    "was stopped; install the Ray that raycxr asks for."
                )
            # Ray's own reaper misses the node's agents when this process is killed.
            after_shutdown.enter_context(watchdog.watching(_descendants(of_ray)))
            yield session.dashboard_url
        finally:
            outliving = _descendants(of_ray)
            try:
                ray.shutdown()
            finally:
                watchdog.kill(outliving)


def _own_share() -> dict[str, int]:
    """Ray would plan with the whole machine, of which SLURM or a container grants only a part."""
    share = {"num_cpus": usable_cpus()}
    if usable_memory() < psutil.virtual_memory().total:
        share["object_store_memory"] = object_store_bytes()
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("-1"):  # Ray counts that as one GPU
        share["num_gpus"] = 0
    return share


def _descendants(parents: set[psutil.Process]) -> list[psutil.Process]:
    processes: list[psutil.Process] = []
    for parent in parents:
        with suppress(psutil.Error):
            processes += parent.children(recursive=True)
    return processes


@contextmanager
def _termination_as_exit() -> Iterator[None]:
    """Let SIGTERM unwind the stack, and put back the handler that `ray.init` replaces."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
