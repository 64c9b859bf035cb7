"""A source's files by kind, and a record of the tables and lists that were read."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import pandas as pd

from raycxr.errors import InputError
from raycxr.sources.files import TABLE_SUFFIXES, list_files, may_be_image
from raycxr.sources.headers import names_images
from raycxr.sources.label_table import OWN_TABLE, LabelTable, TableRules, parse_label_table
from raycxr.sources.reading import Reading, setting
from raycxr.sources.tables import plain, read_first_rows, read_table, read_text, read_workbook
from raycxr.sources.workbooks import is_workbook
from raycxr.storage import Location, Stamp

_MOST_TABLES_OPENED = 100
_NO_LIST = re.compile(r"readme|licen[cs]e|sha\d*sums|md5|robots|requirements|citation")


class Listing:
    """Tables and lists go by their path below the source, or by their name if they lie outside."""

    def __init__(self, folder: Location, files: dict[str, Stamp], reading: Reading) -> None:
        self.folder, self.files, self.reading = folder, files, reading
        self.images = [path for path in files if may_be_image(path)]
        self.chosen: str | None = None  # the table that the user named
        self.names_are_paths = False  # the table names each file by its whole path, exactly
        self._places = {path: folder / path for path in files if _is_table_or_list(path)}
        self._heads: dict[str, pd.DataFrame] = {}
        self._whole: dict[str, pd.DataFrame] = {}
        self._used: set[str] = set()
        self._outside: set[str] = set()

    @classmethod
    def of_folder(cls, folder: Location, reading: Reading) -> Listing:
        listing = cls(folder, list_files(folder), reading)
        if labels := reading.settings.labels:
            file = Location.of(labels)
            listing.choose(
                folder / labels if labels in listing.files and not file.exists() else file
            )
        return listing

    def choose(self, file: Location) -> None:
        """Take this as the label table. The tables and lists beside it may complete it."""
        if not file.exists():
            raise InputError(f"There is no table at {file}; check the path.")
        below = str(file).removeprefix(f"{self.folder}/")
        if below in self.files:
            self.chosen, self._places[below] = below, file
            return
        with suppress(InputError):  # a folder that cannot be listed
            for name in filter(_is_table_or_list, file.parent.files(recursive=False)):
                if name not in self._places:
                    self._places[name] = file.parent / name
                    self._outside.add(name)
        self.chosen = str(file) if file.name in self.files else file.name
        self._places[self.chosen] = file

    def choose_table(self, name: str, table: pd.DataFrame) -> None:
        """Take a table that is already in memory as the label table."""
        self.chosen, self._heads[name], self._whole[name] = name, table, table

    def named(self, pattern: str) -> list[str]:
        """Return the tables and lists whose lower-case name matches, the nearest the top first."""
        found = (it for it in self._places if re.search(pattern, base_name(it)))
        wanted = (it for it in found if not self.is_ignored(it))
        return sorted(wanted, key=lambda path: (path.count("/"), path))

    def is_ignored(self, path: str) -> bool:
        """Whether `source.ignore` names this file, or a folder above it."""
        ignored = self.reading.settings.ignore
        return any(f"/{it.strip('/')}/".casefold() in f"/{path}/".casefold() for it in ignored)

    @cached_property
    def candidates(self) -> list[str]:
        """The tables that may hold the labels."""
        if self.reading.settings.labels_from_folders:
            return []
        if self.chosen:
            return [self.chosen]
        tables = [it for it in self.named("") if it.lower().endswith(TABLE_SUFFIXES)]
        return [it for it in tables if "submission" not in base_name(it)][:_MOST_TABLES_OPENED]

    def tables_with(self, *headers: str) -> list[str]:
        """Return the candidates that have all of these headers."""
        wanted = set(map(plain, headers))
        return [it for it in self.candidates if wanted <= set(map(plain, self.head(it).columns))]

    def one_of(self, tables: list[str]) -> str:
        """Return the table nearest the top. If there are several, they must be copies."""
        first, *others = nearest_the_top(tables)
        if any(not self._read(it).equals(self._read(first)) for it in others):
            choices = (f"    {setting('labels', it)}" for it in [first, *others][:8])
            problem = f"{self.folder} holds several tables of labels; choose one with --labels, or:"
            raise InputError("\n".join([problem, *choices]))
        return first

    def parse(self, path: str, rules: TableRules = OWN_TABLE) -> LabelTable:
        """Read a table of labels, and count it as used."""
        return parse_label_table(self.table(path), path, self.reading, rules, self.images)

    def head(self, path: str) -> pd.DataFrame:
        """Return at least a table's first rows, or nothing if it cannot be read."""
        if path not in self._heads:
            self._heads[path] = pd.DataFrame()
            with suppress(InputError):
                is_text = not is_workbook(path)
                self._heads[path] = (
                    read_first_rows(self._places[path]) if is_text else self._read(path)
                )
        return self._heads[path]

    def table(self, path: str) -> pd.DataFrame:
        """Read a table, and count it as used."""
        self._used.add(path)
        return self._read(path)

    def lines(self, path: str) -> list[str]:
        """Read a list, and count it as used."""
        self._used.add(path)
        return read_text(self._places[path]).splitlines()

    def count_as_used(self, path: str) -> None:
        self._used.add(path)

    def record_unused(self) -> None:
        unused = [it for it in self._places if it not in self._used and it not in self._outside]
        lists = [it for it in unused if it.lower().endswith(".txt")]
        self.reading.pass_over("tables", [it for it in unused if not it.lower().endswith(".txt")])
        self.reading.pass_over("lists", lists)

    def _read(self, path: str) -> pd.DataFrame:
        if path in self._whole:
            return self._whole[path]
        if not is_workbook(path):
            return read_table(self._places[path])
        self._whole[path] = self._sheet(path, read_workbook(self._places[path]))
        return self._whole[path]

    def _sheet(self, path: str, sheets: dict[str, pd.DataFrame]) -> pd.DataFrame:
        settings = self.reading.settings
        if settings.sheet:
            fitting = [name for name in sheets if plain(name) == plain(settings.sheet)]
        else:
            fitting = [name for name, it in sheets.items() if names_images(it, settings)]
            fitting = fitting or list(sheets)
        if len(fitting) != 1:
            choices = (f"    {setting('sheet', name)}" for name in fitting or sheets)
            raise InputError("\n".join([f"Choose the sheet of {path} with the labels:", *choices]))
        self.reading.pass_over("sheets", [name for name in sheets if name != fitting[0]])
        return sheets[fitting[0]]


def base_name(path: str) -> str:
    return posixpath.basename(path).lower()


def nearest_the_top(paths: Iterable[str]) -> list[str]:
    depths = {path: path.count("/") for path in paths}
    return [path for path, depth in depths.items() if depth == min(depths.values())]


def _is_table_or_list(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    if name.endswith(".txt"):
        return not _NO_LIST.match(name)
    return name.endswith(TABLE_SUFFIXES) and not name.startswith("~$")  # Excel's lock file
