"""How well probabilities agree with what is observed: Brier score, intercept and slope."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from raycxr.evaluation.bootstrap import UNKNOWN, Bootstrap, Estimate

_EDGE = 1e-7  # a probability of 0 or 1 has no log-odds


def calibration_estimates(
    bootstrap: Bootstrap, labels: np.ndarray, probabilities: np.ndarray
) -> dict[str, Estimate]:
    """The intercept is calibration-in-the-large: it is fitted with the slope held at 1."""
    is_known = ~np.isnan(labels)
    estimates = {
        "brier": bootstrap.mean(labels, (probabilities - labels) ** 2),
        "mean_probability": bootstrap.mean(labels, probabilities),
        "calibration_intercept": UNKNOWN,
        "calibration_slope": UNKNOWN,
    }
    y, x = labels[is_known].astype(float), logit(probabilities[is_known].clip(_EDGE, 1 - _EDGE))
    if len(np.unique(y)) < 2:
        return estimates

    def last_coefficient(value: float, terms: np.ndarray, fitted: np.ndarray) -> Estimate:
        """One Newton step from the fit on all images stands in for a fit on each resample."""
        information = terms.T @ (terms * (fitted * (1 - fitted))[:, np.newaxis])
        influence = np.zeros(len(labels))
        influence[is_known] = terms @ np.linalg.pinv(information)[-1] * (y - fitted)
        totals = bootstrap.total(labels, influence)
        return Estimate(value + totals - totals[0], bootstrap.rarer_class(labels))

    shift = brentq(lambda it: expit(x + it).sum() - y.sum(), -60, 60)
    ones = np.ones((len(x), 1))
    estimates["calibration_intercept"] = last_coefficient(shift, ones, expit(x + shift))
    # Classes that do not overlap have an infinite slope.
    if x[y == 1].min() < x[y == 0].max() and x[y == 0].min() < x[y == 1].max():
        z = ((x - x.mean()) / x.std())[:, np.newaxis]
        line = LogisticRegression(alpha=1e-9, solver="newton-cholesky", tol=1e-8).fit(z, y)
        terms, fitted = np.c_[ones, x - x.mean()], line.predict_proba(z)[:, 1]
        estimates["calibration_slope"] = last_coefficient(
            line.coef_.item() / x.std(), terms, fitted
        )
    return estimates
