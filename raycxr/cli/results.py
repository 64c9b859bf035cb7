"""The commands that report on finished work."""

from typing import Annotated

import typer

import raycxr
from raycxr.cli import options as o

app = typer.Typer()


@app.command()
def evaluate(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run, or a bundle.")],
    data: o.Data,
    out: o.Out,
    labels: o.Labels = None,
    sets: o.Set = None,
    by: o.By = None,
    with_images: o.WithImages = False,
    address: o.Address = None,
) -> None:
    """Report on a finished run with other data, less what the run has seen."""
    overrides = o.overrides(sets, labels, by, with_images)
    print(raycxr.evaluate(run, data, out, overrides, address=address).summary())


@app.command()
def calibrate(
    bundle: o.BundleOrRun,
    data: o.Data,
    out: o.Out,
    labels: o.Labels = None,
    sets: o.Set = None,
    sensitivity: o.Sensitivity = None,
    by: o.By = None,
    with_images: o.WithImages = False,
    address: o.Address = None,
) -> None:
    """Fit a bundle to another site's patients, and report on others of them."""
    overrides = o.overrides(sets, labels, by, with_images, sensitivity)
    print(raycxr.calibrate(bundle, data, out, overrides, address=address).summary())


@app.command()
def score(
    predictions: Annotated[str, typer.Argument(metavar="PREDICTIONS", help="A CSV file.")],
    labels: Annotated[str, typer.Option(metavar="TABLE", help="The label table.")],
    out: o.Out,
    sets: o.Set = None,
    sensitivity: o.Sensitivity = None,
    by: o.By = None,
) -> None:
    """Write the report for anyone's predictions."""
    overrides = o.overrides(sets, by=by, sensitivity=sensitivity)
    print(raycxr.score(predictions, labels, out, overrides).summary())


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...")], sets: o.Set = None
) -> None:
    """Set runs side by side, with paired differences."""
    print(raycxr.compare(runs, o.overrides(sets)).summary())
