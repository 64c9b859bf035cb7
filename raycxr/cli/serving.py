"""The commands that put a bundle to use."""

from typing import Annotated

import typer

import raycxr
from raycxr.cli import options as o

app = typer.Typer()

Precision = Annotated[
    str, typer.Option(metavar="auto|float32", help="auto is the bundle's own, where it holds.")
]


def _field(metavar: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help="For all the files, in place of their DICOM tags.")


@app.command()
def predict(
    bundle: o.BundleOrRun,
    images: Annotated[list[str], typer.Argument(metavar="FILE|DIR...")],
    out: Annotated[
        str | None, typer.Option(metavar="CSV", help="Default: standard output.")
    ] = None,
    overlays: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write each image under its heat maps here.")
    ] = None,
    precision: Precision = "auto",
    age: Annotated[str | None, _field("YEARS")] = None,
    sex: Annotated[str | None, _field("F|M")] = None,
    view: Annotated[str | None, _field("PA|AP")] = None,
    spread: Annotated[
        bool, typer.Option("--spread", help="Use Ray Data, as --address also does.")
    ] = False,
    address: o.Address = None,
) -> None:
    """Give the server's answers for files, without a server."""
    from raycxr.evaluation.predictions import predictions_csv

    table = raycxr.predict(
        bundle,
        images,
        out,
        overlays=overlays,
        precision=precision,
        age=age,
        sex=sex,
        view=view,
        spread=spread,
        address=address,
    )
    print(f"{out}\n" if out else predictions_csv(table), end="")


@app.command()
def serve(
    bundle: o.BundleOrRun,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs a key in RAYCXR_API_KEY.")
    ] = "127.0.0.1",
    precision: Precision = "auto",
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as queue=64. May be repeated."),
    ] = None,
    address: o.Address = None,
) -> None:
    """Answer over HTTP until interrupted. A new bundle at the same path takes over."""
    from raycxr.serving.settings import parse_overrides

    settings = {"precision": precision, **parse_overrides(sets or [])}
    with raycxr.serve(bundle, host=host, port=port, address=address, **settings) as server:
        print(f"Serving model {server.model} at {server.url} (Ctrl-C stops it)", flush=True)
        server.wait()
