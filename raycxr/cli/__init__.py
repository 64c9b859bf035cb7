"""The command line: it parses, calls and prints."""

import atexit
import gc
import sys
from typing import NoReturn

import typer

from raycxr.cli import dashboard, data, results, serving, training
from raycxr.cluster.limits import check_platform
from raycxr.errors import InputError

app = typer.Typer(
    help="From labelled chest radiographs to a tuned, honestly evaluated, served ensemble.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (training, serving, data, results, dashboard):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> NoReturn:
    gc.set_threshold(50_000)  # importing torch would start hundreds of collections
    atexit.register(_skip_last_collection)
    try:
        check_platform()
        app(arguments, prog_name="raycxr")
    except InputError as error:
        print(f"raycxr: {error}", file=sys.stderr)
        sys.exit(2)
    sys.exit(0)


def _skip_last_collection() -> None:
    """Collecting torch's objects adds half a second. Triton would report its own as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
