"""A node's own copy of one size of a store, so that it fetches that size once for a whole run."""

import fcntl
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raycxr.data.pixels import Pixels, RowReader
from raycxr.data.windows import Window
from raycxr.errors import InputError
from raycxr.storage import fingerprint

DISK_SHARE = 0.6  # the most that one copy takes of the free space
ANSWER_SECONDS = 120


def _folder() -> Path:
    """Return a folder of this user alone. Its name outlasts a cluster, for a rerun to find it."""
    folder = Path(ray.get_runtime_context().get_temp_dir(), f"raycxr-pixels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user; set RAY_TMPDIR to your own folder.")
    return folder


def _store_key(pixels: Pixels) -> str:
    return fingerprint(str(pixels.folder))


def _file(pixels: Pixels) -> Path:
    content = fingerprint([pixels.fingerprint, pixels.size, pixels.pca_components])
    return _folder() / f"{_store_key(pixels)}-{content}.pixels"


def _shape(pixels: Pixels) -> tuple[int, int, int]:
    return sum(pixels.shard_rows), pixels.size, pixels.size


def _open(pixels: Pixels) -> np.ndarray | None:
    """Return the copy's images, mapped into memory, or None unless the node has a whole one."""
    try:
        return np.asarray(np.memmap(_file(pixels), np.uint8, "r", shape=_shape(pixels)))
    except FileNotFoundError, ValueError:
        return None


def copy_on_this_node(windows: Sequence[Window]) -> np.ndarray | None:
    """Return all of a size's images, fetched by the first worker to ask. None means no room."""
    pixels = windows[0].pixels
    file, length = _file(pixels), int(np.prod(_shape(pixels)))
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _open(pixels) is None and length <= DISK_SHARE * shutil.disk_usage(file.parent).free:
            partial_file = file.with_suffix(".partial")
            try:
                with partial_file.open("wb") as copy:
                    for window in windows:
                        copy.write(window.read().data)
                    copy.flush()
                    os.fsync(copy.fileno())
                partial_file.replace(file)
            except OSError:  # another size has taken the room meanwhile
                partial_file.unlink(missing_ok=True)
        return _open(pixels)


def nearest_reader(pixels: Pixels) -> RowReader:
    """Read from a node that has a copy, if any has. The bucket would send whole row groups."""
    if pixels.folder.is_local:
        return pixels.read
    holders = [node for node, has_copy in _on_every_node(_has_copy, pixels).items() if has_copy]
    return partial(_read_from, holders, pixels) if holders else pixels.read


def _has_copy(pixels: Pixels) -> bool:
    return _open(pixels) is not None


def _read_from(holders: list[str], pixels: Pixels, rows: np.ndarray) -> np.ndarray:
    if ray.get_runtime_context().get_node_id() in holders:
        return _read_here(pixels, rows)
    return np.array(ray.get(_on_node(holders[0], _read_here, pixels, rows)))


def _read_here(pixels: Pixels, rows: np.ndarray) -> np.ndarray:
    images = _open(pixels)
    return pixels.read(rows) if images is None else images[rows]


def remove_copies(pixels: Pixels) -> None:
    """Remove every node's copies of this store, of any size."""
    _on_every_node(_remove_here, _store_key(pixels))


def _remove_here(store_key: str) -> None:
    for file in _folder().glob(f"{store_key}-*"):
        file.unlink(missing_ok=True)


def _on_node(node_id: str, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    place = NodeAffinitySchedulingStrategy(node_id, soft=True)  # elsewhere, if the node is lost
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=place).remote(*arguments)


def _on_every_node(function: Callable[[Any], Any], argument: Any) -> dict[str, Any]:
    """Return the answers of the nodes that give one in time."""
    nodes = [it["NodeID"] for it in ray.nodes() if it["Alive"] and it["Resources"].get("CPU")]
    asked, answers = {node: _on_node(node, function, argument) for node in nodes}, {}
    for node, answer in asked.items():
        with suppress(ray.exceptions.RayError):
            answers[node] = ray.get(answer, timeout=ANSWER_SECONDS)
    return answers
