"""The figures of the monitoring page: a model's answers over time, beside its validation."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from raycxr.evaluation.drift import FEWEST_IMAGES, WINDOW, FindingReference, Reference, signals
from raycxr.evaluation.inputs import Json

DAYS_SHOWN = 60


def drift_figures(
    times: pd.Series,
    probabilities: np.ndarray,
    abstained: np.ndarray,
    novelty: np.ndarray,
    reference: Reference,
) -> Json:
    """Take answers in the order of their arrival. `times` are in UTC."""
    latest = slice(-WINDOW, None)
    now = signals(probabilities[latest], abstained[latest], novelty[latest], reference)
    thresholds = np.array([it.threshold for it in reference.findings.values()], float)
    days = pd.DataFrame(
        {
            "day": times.dt.strftime("%Y-%m-%d").to_numpy(),
            "abstained": abstained,
            "positive": np.where(abstained, np.nan, (probabilities >= thresholds).any(axis=1)),
            "alarm": _alarm_marks(probabilities, abstained, novelty, reference),
        }
    ).groupby("day")
    findings = {
        name: {
            **finding.model_dump(),
            "all": _summary(column[~abstained], finding),
            "latest": _summary(column[latest][~abstained[latest]], finding),
            "is_alarm": any(it.is_alarm and it.finding == name for it in now),
        }
        for (name, finding), column in zip(reference.findings.items(), probabilities.T, strict=True)
    }
    return {
        "images": len(abstained),
        "window": min(WINDOW, len(abstained)),
        "has_enough": len(abstained) >= FEWEST_IMAGES,
        "validation_images": reference.images,
        "abstention_rate": _mean(abstained),
        "alarms": [str(it) for it in now if it.is_alarm],
        "signals": [asdict(it) for it in now],
        "findings": findings,
        "days": [
            {
                "day": day,
                "images": len(rows),
                "abstention_rate": _mean(rows["abstained"].to_numpy()),
                "positive_rate": _mean(rows["positive"].dropna().to_numpy()),
                "had_alarm": bool(rows["alarm"].any()),
            }
            for day, rows in days
        ],
    }


def _alarm_marks(
    probabilities: np.ndarray, abstained: np.ndarray, novelty: np.ndarray, reference: Reference
) -> np.ndarray:
    """Mark the answers after which the alarm was on, looking twice in each window's length."""
    marks = np.zeros(len(abstained), bool)
    for end in range(len(abstained), 0, -WINDOW // 2):
        window = slice(max(0, end - WINDOW), end)
        found = signals(probabilities[window], abstained[window], novelty[window], reference)
        marks[end - 1] = any(it.is_alarm for it in found)
    return marks


def _summary(scores: np.ndarray, finding: FindingReference) -> Json:
    threshold, tenths = finding.threshold, None
    if finding.deciles and len(scores):
        counts = np.bincount(np.searchsorted(finding.deciles, scores), minlength=10)
        tenths = (counts / len(scores)).tolist()
    return {
        "positive_rate": None if threshold is None else _mean(scores >= threshold),
        "mean": _mean(scores),
        "tenths": tenths,  # the share of the scores in each tenth of the validation scores
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
