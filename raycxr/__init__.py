"""From labelled chest radiographs to a tuned, honestly evaluated, served ensemble."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raycxr.errors import InputError

if TYPE_CHECKING:
    from raycxr.commands.architectures import compare_architectures
    from raycxr.commands.data_sets import export, ingest, inspect
    from raycxr.commands.demonstration import demo
    from raycxr.commands.other_data import calibrate, evaluate
    from raycxr.commands.prediction import predict
    from raycxr.commands.results import compare, score
    from raycxr.commands.server import serve
    from raycxr.evaluation.report import Report
    from raycxr.pipeline import run, run_search, train
    from raycxr.recipe import Recipe
    from raycxr.recipe_files import load_recipe
    from raycxr.watching.servers import dashboard

# Imported on first use: most of them bring in torch or Ray, which take seconds.
_HOMES = {
    "Recipe": "recipe",
    "Report": "evaluation.report",
    "calibrate": "commands.other_data",
    "compare": "commands.results",
    "compare_architectures": "commands.architectures",
    "dashboard": "watching.servers",
    "demo": "commands.demonstration",
    "evaluate": "commands.other_data",
    "export": "commands.data_sets",
    "ingest": "commands.data_sets",
    "inspect": "commands.data_sets",
    "load_recipe": "recipe_files",
    "predict": "commands.prediction",
    "run": "pipeline",
    "run_search": "pipeline",
    "score": "commands.results",
    "serve": "commands.server",
    "train": "pipeline",
}
__all__ = [
    "InputError",
    "Recipe",
    "Report",
    "calibrate",
    "compare",
    "compare_architectures",
    "dashboard",
    "demo",
    "evaluate",
    "export",
    "ingest",
    "inspect",
    "load_recipe",
    "predict",
    "run",
    "run_search",
    "score",
    "serve",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raycxr' has no attribute '{name}'")
    return getattr(import_module(f"raycxr.{_HOMES[name]}"), name)
