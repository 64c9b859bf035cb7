"""Figures as text, for the pages and the terminal alike."""

from collections.abc import Callable, Sequence
from datetime import date

from raycxr.evaluation.inputs import Json
from raycxr.inference.thresholds import CONFIDENCE

NOT_COMPUTED = "n/a"


def decimal(value: float | None) -> str:
    return NOT_COMPUTED if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return NOT_COMPUTED if value is None else f"{value:+.3f}"


def percent(value: float | None) -> str:
    if value is None:
        return NOT_COMPUTED
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def with_interval(figures: Json, name: str, style: Callable[[float | None], str] = decimal) -> str:
    """Write a figure and its interval as `0.812 (0.770 to 0.851)`."""
    value, interval = style(figures.get(name)), figures.get(f"{name}_ci")
    return f"{value} ({style(interval[0])} to {style(interval[1])})" if interval else value


def threshold_rule(metrics: Json) -> str:
    """Say how a report's thresholds were chosen."""
    target, is_empirical = metrics["target_sensitivity"], metrics["threshold_rule"] == "empirical"
    images = "the validation images"
    if metrics["thresholds_from"] == "scored":
        images = "these same images, which flatters the figures"
    if is_empirical and target:
        return f"Each threshold just reaches a sensitivity of {percent(target)} on {images}."
    if is_empirical:
        return f"Each threshold has the highest Youden index on {images}."
    if target:
        return (
            f"Each threshold was chosen on {images}, so that a sensitivity of {percent(target)} "
            f"holds for similar patients with {CONFIDENCE:.0%} confidence."
        )
    return (
        f"Each threshold is the finding's prevalence in {images}, where a calibrated probability "
        "has its highest Youden index."
    )


def today() -> str:
    return date.today().isoformat()


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
