"""Paths on a disk or in a bucket, and whole-or-nothing writes."""

import errno
import io
import json
import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import fs as arrow_fs

from raycxr.errors import InputError
from raycxr.storage.disk import PARTIAL_SUFFIX, make_folder, replacing
from raycxr.storage.errors import RESTORE, DamagedFileError, StorageError
from raycxr.storage.retries import is_transient, with_retries

if TYPE_CHECKING:
    import pandas as pd

LOCK_FILE = ".lock"
# Arrow gives up after 3 s of silence, and a busy server may take longer at every attempt.
S3_TIMEOUT_SECONDS = {"connect_timeout": 5, "request_timeout": 60}


class Stamp(NamedTuple):
    """What a listing says of a file. While it stays the same, the file counts as unchanged."""

    size: int
    modified_ns: int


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
        try:  # this asks S3 for the bucket's region
            fs, path = with_retries(lambda: arrow_fs.FileSystem.from_uri(str(where)), False)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Cannot open {where}: {error}") from error
        if scheme == "s3":  # a URL cannot hold these options
            rebuild, (options,) = fs.__reduce__()
            fs = rebuild(options | S3_TIMEOUT_SECONDS)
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

    def _do[Result](self, action: str, attempt: Callable[[], Result]) -> Result:
        try:
            return with_retries(attempt, self.is_local)
        except OSError as error:
            raise StorageError.of(action, self, error) from error

    def _info(self) -> arrow_fs.FileInfo:
        return self._do("reach", lambda: self.fs.get_file_info(self.path))

    def _listing(self, recursive: bool, are_whole: bool = True) -> dict[str, arrow_fs.FileInfo]:
        selector = arrow_fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        found = self._do("list", lambda: self.fs.get_file_info(selector))
        start = len(self.path.rstrip("/")) + 1
        files = {info.path[start:]: info for info in found if info.is_file}
        return {it: files[it] for it in sorted(files) if it.endswith(PARTIAL_SUFFIX) != are_whole}

    def exists(self) -> bool:
        return bool(self._info().type != arrow_fs.FileType.NotFound)

    def is_dir(self) -> bool:
        return bool(self._info().type == arrow_fs.FileType.Directory)

    def size(self) -> int:
        return int(self._info().size)

    def files(self, recursive: bool = True) -> dict[str, int]:
        """Return the size in bytes of each whole file, by its sorted path below this folder."""
        return {name: info.size for name, info in self._listing(recursive).items()}

    def stamps(self) -> dict[str, Stamp]:
        """Return the same files as `files`, each with its size and its time of writing."""
        return {name: Stamp(it.size, it.mtime_ns or 0) for name, it in self._listing(True).items()}

    def write_times(self) -> dict[str, float]:
        """Return when each file in this folder was last written, by the storage's own clock."""
        return {name: info.mtime_ns / 1e9 for name, info in self._listing(False).items()}

    def remove_partial_files(self) -> None:
        """Clear away what killed writers left. Only the holder of this folder's lock may."""
        for name in self._listing(True, are_whole=False) if self.is_local else ():
            (self / name).remove()

    def read[Result](self, reader: Callable[[pa.NativeFile], Result]) -> Result:
        """Return what `reader` makes of the open file. It is called again after a transient error.

        An OSError is about this one file, which is missing or forbidden. A StorageError is not.
        """

        def attempt() -> Result:
            with self.fs.open_input_file(self.path) as stream:
                return reader(stream)

        try:
            return with_retries(attempt, self.is_local)
        except OSError as error:
            is_about_file = self.is_local and not is_transient(error, is_local=True)
            if is_about_file or isinstance(error, FileNotFoundError):
                raise
            raise StorageError.of("read", self, error) from error

    def read_bytes(self, limit: int | None = None) -> bytes:
        def first_bytes(stream: pa.NativeFile) -> bytes:
            size = stream.size()
            return read_exactly(stream, size if limit is None else min(size, limit))

        return self.read(first_bytes)

    def parse[Result](self, parser: Callable[[bytes], Result], mend: str = RESTORE) -> Result:
        """Return the parsed file, or raise a DamagedFileError that ends with `mend`."""
        data = self.read_bytes()
        if not data:
            raise DamagedFileError.of(self, mend)
        try:
            return parser(data)
        except MemoryError, ImportError:
            raise
        except Exception as error:  # parsers raise almost anything on bad bytes
            raise DamagedFileError.of(self, mend) from error

    def read_json(self, mend: str = RESTORE) -> Any:
        return self.parse(json.loads, mend)

    def read_frame(self, mend: str = RESTORE) -> pd.DataFrame:
        from pyarrow import parquet

        return self.parse(lambda data: parquet.read_table(pa.BufferReader(data)).to_pandas(), mend)

    def read_array(self, mend: str = RESTORE) -> np.ndarray:
        return self.parse(lambda data: np.asarray(np.load(io.BytesIO(data))), mend)

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Yield a stream in memory, which then becomes the whole file."""
        buffer = pa.BufferOutputStream()
        yield buffer
        self.write_bytes(buffer.getvalue())

    def write(self, writer: Callable[[pa.NativeFile], object]) -> None:
        """Let `writer` fill the whole file. It is called again after a transient error."""

        def save() -> None:
            with replacing(Path(self.path)) as stream:
                writer(stream)

        if self.is_local:
            self._do("write", save)
        else:
            with self.writing() as stream:
                writer(stream)

    def write_bytes(self, data: bytes | memoryview | pa.Buffer) -> None:
        def upload() -> None:
            with self.fs.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)

        if self.is_local:
            self.write(lambda stream: stream.write(data))
        else:
            # Closing a bucket's stream publishes it. So it is opened only once all is at hand, and
            # in a thread, where no Ctrl-C can come between the opening and the writing.
            with ThreadPoolExecutor(1) as thread:
                self._do("write", lambda: thread.submit(upload).result())

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")

    def write_frame(self, frame: pd.DataFrame) -> None:
        self.write_bytes(frame.to_parquet(index=False))

    def write_array(self, array: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        self.write_bytes(buffer.getbuffer())

    def move_to(self, target: Location) -> None:
        """Rename this file on its disk or in its bucket."""

        def attempt() -> None:
            if self.is_local:
                make_folder(Path(target.parent.path))
            try:
                self.fs.move(self.path, target.path)
            except OSError:
                if self.exists() or not target.exists():  # else an attempt has got through
                    raise

        self._do("move", attempt)

    def remove(self) -> None:
        kind = self._info().type
        delete = self.fs.delete_dir if kind == arrow_fs.FileType.Directory else self.fs.delete_file

        def attempt() -> None:
            with suppress(FileNotFoundError):  # the last attempt may have got through
                delete(self.path)

        if kind != arrow_fs.FileType.NotFound:
            self._do("remove", attempt)


PathInput = str | PathLike[str] | Location


def read_exactly(stream: pa.NativeFile, count: int) -> bytes:
    """Read `count` bytes that the file is known to have. Fewer are a transient error."""
    data = bytes(stream.read(count))
    if len(data) < count:
        raise OSError(errno.EIO, f"only {len(data)} of {count} bytes arrived")
    return data
