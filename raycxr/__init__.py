"""From labelled chest radiographs to a tuned, honestly evaluated, served ensemble."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raycxr.errors import InputError

if TYPE_CHECKING:
    from raycxr.architectures import compare_architectures
    from raycxr.data_sets import export, ingest, inspect
    from raycxr.demonstration import demo
    from raycxr.evaluation.report import Report
    from raycxr.other_data import calibrate, evaluate
    from raycxr.pipeline import run, run_search, train
    from raycxr.prediction import predict
    from raycxr.recipe import Recipe
    from raycxr.recipe_files import load_recipe
    from raycxr.results import compare, score
    from raycxr.server import serve
    from raycxr.watching.servers import dashboard

# Imported on first use: most of them bring in torch or Ray, which take seconds.
_HOMES = {
    "Recipe": "recipe",
    "Report": "evaluation.report",
    "calibrate": "other_data",
    "compare": "results",
    "compare_architectures": "architectures",
    "dashboard": "watching.servers",
    "demo": "demonstration",
    "evaluate": "other_data",
    "export": "data_sets",
    "ingest": "data_sets",
    "inspect": "data_sets",
    "load_recipe": "recipe_files",
    "predict": "prediction",
    "run": "pipeline",
    "run_search": "pipeline",
    "score": "results",
    "serve": "server",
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
