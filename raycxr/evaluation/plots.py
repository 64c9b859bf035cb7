"""The pages' plots, each as a data URL. No pyplot, so no window and no global figure."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from raycxr.evaluation.inputs import Json
from raycxr.metrics import known

MODEL, BASELINE, GUIDE = "#17549c", "#6b7280", "#c4c9d1"
MEMBERS = ("#e08a1e", "#2a9d8f", "#a05fb4", "#c2505a", "#7a8b2e")
BEFORE = "#1b2230"
_PAGE_WIDTH = 7.6  # inches. Printed 7.2 wide on A4, its text is still above 8 pt
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, drawn in the reader's own font
    "svg.hashsalt": "raycxr",  # the same figures give the same page
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": BASELINE,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "text.parse_math": False,
}


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def svg_of(url: str) -> str:
    return base64.b64decode(url.partition(",")[2]).decode()


def _plot[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own
            draw(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
        return data_url(svg.getvalue(), "svg+xml")

    return drawn


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Lay out a row with margins in inches. A layout engine would double the time to draw."""
    figure = Figure(figsize=(width, height))
    gap = 0.62 if count > 1 else 0.8
    panel = (width - 0.2) / count - gap
    margins = {"left": gap / width, "right": 1 - 0.2 / width, "wspace": gap / panel}
    margins |= {"bottom": 0.45 / height, "top": 1 - 0.28 / height}
    return figure, list(figure.subplots(1, count, gridspec_kw=margins, squeeze=False)[0])


def member_colour(position: int) -> str:
    return MEMBERS[position % len(MEMBERS)]


@_plot
def finding_curves(
    labels: ArrayLike,
    scores: ArrayLike,
    members: Sequence[ArrayLike],
    baseline: ArrayLike | None,
    before: ArrayLike | None,
    figures: Json,
    compact: bool,
) -> Figure:
    """Draw the ROC, precision-recall and calibration curves of one finding."""
    figure, (roc, recall, calibration) = _panels(
        3, *((6.3, 2.15) if compact else (_PAGE_WIDTH, 2.6))
    )
    lines: list[tuple[ArrayLike, Json]] = [
        (member, {"color": member_colour(position), "linewidth": 0.8})
        for position, member in enumerate([] if compact else members)
    ]
    if baseline is not None:
        lines.append((baseline, {"color": BASELINE, "linewidth": 1, "linestyle": "--"}))
    earlier = [] if before is None else [(before, {"color": BEFORE, "linestyle": ":"})]
    for line, style in [*lines, *earlier, (scores, {"color": MODEL, "linewidth": 1.8})]:
        roc.plot(*roc_curve(*known(labels, line))[:2], clip_on=False, **style)
        precision, found, _ = precision_recall_curve(*known(labels, line), drop_intermediate=True)
        precision[-1] = precision[-2]  # the curve's last point is a convention, not a result
        recall.step(found, precision, where="post", clip_on=False, **style)
    if figures["threshold"] is not None:
        dot: Json = {"color": MODEL, "markeredgecolor": "white", "markersize": 8, "clip_on": False}
        roc.plot(1 - figures["specificity"], figures["sensitivity"], "o", **dot)
        if figures["precision"] is not None:
            recall.plot(figures["sensitivity"], figures["precision"], "o", **dot)

    bins = int(np.clip(min(figures["positives"], figures["negatives"]) // 6, 3, 10))
    reach = 0.1
    for line, style in [*earlier, (scores, {"color": MODEL})]:
        observed, predicted = calibration_curve(
            *known(labels, line), n_bins=bins, strategy="quantile"
        )
        (drawn,) = calibration.plot(predicted, observed, marker="s", markersize=3.5, clip_on=False)
        drawn.update(style)
        reach = min(1.0, max(reach, np.ceil(max(*observed, *predicted) * 11) / 10))

    for axes, title, across, up, top, guide in (
        (roc, "ROC", "1 − specificity", "Sensitivity", 1, [0, 1]),
        (recall, "Precision-recall", "Sensitivity", "PPV", 1, [figures["prevalence"]] * 2),
        (calibration, "Calibration", "Predicted", "Observed", reach, [0, reach]),
    ):
        ticks = np.linspace(0, top, 3)
        axes.plot([0, top], guide, color=GUIDE, linewidth=1, zorder=0)
        axes.set(xlim=(0, top), ylim=(0, top), xticks=ticks, yticks=ticks, xlabel=across, ylabel=up)
        axes.set_title(title, y=1.02)
    return figure


@_plot
def learning_curves(histories: dict[str, list[Json]]) -> Figure:
    figure, panels = _panels(3, _PAGE_WIDTH, 2.3)
    titles = {
        "train_loss": "Training loss",
        "validation_loss": "Validation loss",
        "validation_auc": "Validation AUROC",
    }
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for position, (member, history) in enumerate(histories.items()):
            epochs = np.arange(1, len(history) + 1)
            values = np.array([epoch[key] for epoch in history], dtype=float)
            head = np.array([epoch["phase"] == "head" for epoch in history], dtype=bool)
            style: Json = {"color": member_colour(position), "markersize": 4}
            axes.plot(epochs, values, "o-", label=f"Member {member}", **style)
            axes.plot(epochs[head], values[head], "o", markerfacecolor="white", **style)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panels[0].legend()
    return figure


@_plot
def search_history(trials: Sequence[Json]) -> Figure:
    figure, (axes,) = _panels(1, 5.4, 2.9)
    rated = sorted((t for t in trials if t["auc"] is not None), key=lambda t: t["number"])
    numbers, aucs = [t["number"] for t in rated], [t["auc"] for t in rated]
    axes.step(numbers, np.maximum.accumulate(aucs), where="post", color=GUIDE, label="best so far")
    for state, marker, colour in (("complete", "o", MODEL), ("pruned", "x", BASELINE)):
        if points := [(t["number"], t["auc"]) for t in rated if t["state"] == state]:
            axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=5, label=state)
    axes.set(xlabel="Trial", ylabel="Validation AUROC")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98))
    return figure


@_plot
def age_histogram(decades: dict[str, dict[str, int]]) -> Figure:
    """Draw images by decade of age, side by side for each sex."""
    figure, (axes,) = _panels(1, 5.4, 2.9)
    width = 0.8 / len(decades)
    for position, (sex, counts) in enumerate(decades.items()):
        places = np.arange(len(counts)) - 0.4 + width * (position + 0.5)
        colour = (MODEL, MEMBERS[0], GUIDE)[position]
        axes.bar(places, list(counts.values()), width, color=colour, label=sex)
        axes.set_xticks(range(len(counts)), list(counts), fontsize=8.5)
    axes.set(xlabel="Age in years")
    axes.set_title("Images", loc="left")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend()
    return figure


@_plot
def variance_curve(pca: Json, marked: int) -> Figure:
    """Draw the share of an image's variance that its first components keep."""
    figure, (axes,) = _panels(1, 5.4, 2.9)
    components = np.arange(1, len(pca["mean"]) + 1)
    mean, lowest, highest = (100 * np.array(pca[key]) for key in ("mean", "lowest", "highest"))
    axes.fill_between(
        components, lowest, highest, color=MODEL, alpha=0.15, linewidth=0, label="range"
    )
    axes.plot(components, mean, color=MODEL, label="mean")
    axes.axvline(marked, color=GUIDE, zorder=0)
    axes.set(xscale="log", xlabel="Components", ylabel="Variance kept, %", xlim=(1, len(mean)))
    ticks = [tick for tick in (1, 2, 5, 10, 20, marked, 100) if tick <= len(mean)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.legend(loc="lower right")
    return figure
