"""Paths on a disk or in a bucket, whole-or-nothing writes, and locks."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import fs as arrow_fs

from raycxr.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = ".lock"


@dataclass(frozen=True)
class Location:
    """A file or folder. It can be pickled, so workers reach the same place as the driver."""

    fs: arrow_fs.FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def of(cls, where: PathInput) -> Location:
        if isinstance(where, Location):
            return where
        scheme, is_url, _ = str(where).partition("://")
        if not is_url:
            return cls(arrow_fs.LocalFileSystem(), str(Path(where).expanduser().resolve()))
        try:
            fs, path = arrow_fs.FileSystem.from_uri(str(where))
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Cannot open {where}: {error}") from error
        return cls(fs, path.rstrip("/"), "" if scheme == "file" else f"{scheme}://")

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, posixpath.join(self.path, name), self.scheme)

    def __str__(self) -> str:
        return self.scheme + self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return Location(self.fs, posixpath.dirname(self.path), self.scheme)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    def exists(self) -> bool:
        return bool(self.fs.get_file_info(self.path).type != arrow_fs.FileType.NotFound)

    def is_dir(self) -> bool:
        return bool(self.fs.get_file_info(self.path).type == arrow_fs.FileType.Directory)

    def size(self) -> int:
        return int(self.fs.get_file_info(self.path).size)

    def files(self, recursive: bool = True) -> dict[str, int]:
        """Return the size in bytes of each whole file, by its sorted path below this folder."""
        selector = arrow_fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        start = len(self.path.rstrip("/")) + 1
        return {
            info.path[start:]: info.size
            for info in sorted(self.fs.get_file_info(selector), key=lambda info: info.path)
            if info.is_file and not info.path.endswith(PARTIAL_SUFFIX)
        }

    def read_bytes(self, limit: int | None = None) -> bytes:
        with self.fs.open_input_stream(self.path, compression=None) as stream:
            return bytes(stream.read(limit))

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Yield a stream that becomes the whole file, or nothing."""
        if not self.is_local:
            # Closing a bucket's stream publishes it, so it is opened only once all is at hand.
            buffer = pa.BufferOutputStream()
            yield buffer
            with self.fs.open_output_stream(self.path, compression=None) as stream:
                stream.write(buffer.getvalue())
            return
        partial = f"{self.path}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            self.fs.create_dir(self.parent.path)
            with self.fs.open_output_stream(partial, compression=None) as stream:
                yield stream
            self.fs.move(partial, self.path)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise InputError(f"Cannot write {self}: {reason}.") from error
        finally:
            with suppress(OSError):
                Path(partial).unlink()

    def write_bytes(self, data: bytes | memoryview | pa.Buffer) -> None:
        with self.writing() as stream:
            stream.write(data)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")

    def read_frame(self) -> pd.DataFrame:
        from pyarrow import parquet

        return parquet.read_table(pa.BufferReader(self.read_bytes())).to_pandas()

    def write_frame(self, frame: pd.DataFrame) -> None:
        self.write_bytes(frame.to_parquet(index=False))

    def remove(self) -> None:
        if self.is_dir():
            self.fs.delete_dir(self.path)
        elif self.exists():
            self.fs.delete_file(self.path)


PathInput = str | PathLike[str] | Location


def fingerprint(value: Any) -> str:
    """Return a short, stable digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Keep other commands from writing a local folder. The lock ends with this process."""
    if not folder.is_local:
        yield
        return
    try:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        lock = Path(folder.path, LOCK_FILE).open("w")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another command is writing {folder}; wait for it, or choose another --out."
            ) from None
        yield


def claim(folder: Location, marker: str, content: Any) -> Any:
    """Return what the folder's marker holds, first writing `content` there if the folder is new."""
    if not (folder / marker).exists():
        if any(not name.startswith(".") for name in folder.files()):
            raise InputError(f"{folder} already holds other files; choose a new or empty --out.")
        (folder / marker).write_json(content)
    return (folder / marker).read_json()
