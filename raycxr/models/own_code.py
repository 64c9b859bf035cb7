"""A user's own function, which a recipe names as `python:MODULE:FUNCTION`."""

import importlib
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from raycxr.errors import InputError, reason_of

PREFIX = "python:"
NAME_PATTERN = r"python:[\w.]+:\w+"


@dataclass(frozen=True)
class OwnFunction:
    """Carries the function's code, so that it reaches workers that cannot import its module."""

    name: str
    pickled: bytes = field(repr=False, compare=False)  # it is sent to workers, and never stored

    @classmethod
    def imported(cls, name: str) -> OwnFunction:
        module_name, _, function_name = name.removeprefix(PREFIX).partition(":")
        sys.path.append(here := str(Path.cwd()))  # which the `raycxr` command lacks
        try:
            importlib.invalidate_caches()
            function = getattr(importlib.import_module(module_name), function_name)
            return cls(name, _with_its_code(function, sys.modules[module_name.partition(".")[0]]))
        except Exception as error:  # a user's module can raise anything
            raise InputError(
                f"Cannot load {name} ({reason_of(error)}); put its module in the current folder, "
                "or on PYTHONPATH."
            ) from error
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]

    def loaded(self) -> Callable[..., Any]:
        function: Callable[..., Any] = cloudpickle.loads(self.pickled)
        return function


def _with_its_code(function: Callable[..., Any], package: ModuleType) -> bytes:
    """Workers import an installed package themselves. Any other is sent along."""
    file = getattr(package, "__file__", None) or ""
    is_installed = Path(file).is_relative_to(sysconfig.get_path("purelib"))
    if is_installed or package.__name__ in cloudpickle.list_registry_pickle_by_value():
        return bytes(cloudpickle.dumps(function))
    cloudpickle.register_pickle_by_value(package)
    try:
        return bytes(cloudpickle.dumps(function))
    finally:
        cloudpickle.unregister_pickle_by_value(package)
