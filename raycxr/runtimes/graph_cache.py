"""OpenVINO's graphs of the latest trunks, kept on the disk, since tracing one takes seconds."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from raycxr.errors import InputError
from raycxr.models.settings import ModelSettings
from raycxr.storage import Location, fingerprint

GRAPHS_KEPT = 9
_GRAPH_RULE = 1  # raise it when the same trunk would give another graph


def graph_file(model: ModelSettings, size: int, checksum: str) -> Path:
    key = fingerprint([checksum, size, model.model_dump(), _libraries(), _GRAPH_RULE])
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "raycxr" / f"{key}.safetensors"


@cache
def _libraries() -> list[str]:
    return [version(name) for name in ("openvino", "torch", "timm")]


def keep_graph(file: Path, data: bytes) -> None:
    with suppress(OSError, InputError):  # without a cache, loading is only slower
        Location.of(file).write_bytes(data)
        files = sorted(file.parent.glob("*.safetensors"), key=lambda it: it.stat().st_mtime)
        for older in files[:-GRAPHS_KEPT]:
            older.unlink()
