"""The command that watches a run."""

from typing import Annotated

import typer

import raycxr

app = typer.Typer()


@app.command()
def dashboard(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A live or finished run.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="TensorBoard's.")] = 6006,
    optuna_port: Annotated[int, typer.Option(min=0, max=65535, help="Optuna Dashboard's.")] = 8080,
) -> None:
    """Show a run in TensorBoard and Optuna Dashboard, on loopback."""
    raycxr.dashboard(run, port, optuna_port)
