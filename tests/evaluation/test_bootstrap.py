import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn import metrics as reference

from raycxr.evaluation.bootstrap import Bootstrap, Estimate, mean_of
from raycxr.evaluation.inputs import ReportSettings


def study(seed, patients=150, ill=45):
    """Patients with one to six much alike images. Scores are N(0, 1), plus 1.2 for the ill."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), rng.integers(1, 7, patients))
    labels = (patient < ill).astype(float)
    noise = 0.96 * rng.normal(size=patients)[patient] + 0.28 * rng.normal(size=len(patient))
    return patient, labels, 1.2 * labels + noise


def test_every_resample_matches_scikit_learn_on_the_same_patients():
    patient, labels, scores = study(0)
    scores, labels[::7] = scores.round(1), np.nan
    bootstrap = Bootstrap(pd.Series(patient), ReportSettings(resamples=70, seed=3))
    estimates = (
        bootstrap.auc(labels, scores),
        bootstrap.average_precision(labels, scores),
        bootstrap.calls(labels, scores >= 0.5)["f1"],
    )
    rng = np.random.default_rng(3)
    for draw in range(71):
        drawn = rng.integers(150, size=150) if draw else range(150)
        rows = np.concatenate([np.flatnonzero((patient == p) & ~np.isnan(labels)) for p in drawn])
        expected = (
            reference.roc_auc_score(labels[rows], scores[rows]),
            reference.average_precision_score(labels[rows], scores[rows]),
            reference.f1_score(labels[rows], scores[rows] >= 0.5),
        )
        assert [each.draws[draw] for each in estimates] == pytest.approx(expected, abs=1e-6)


def test_intervals_cover_the_truth_in_95_studies_of_100():
    truth = {
        "auc": ndtr(1.2 / np.sqrt(2)),
        "difference": ndtr(1.2 / np.sqrt(2)) - ndtr(1.2 / 2),
        "mean": (ndtr(1.2 / np.sqrt(2)) + ndtr(1.2 / 2)) / 2,
        "sensitivity": ndtr(0.7),
        "specificity": ndtr(0.5),
        "auc by image": ndtr(1.2 / np.sqrt(2)),
    }
    covered = []
    for seed in range(500):
        patient, labels, scores = study(seed)
        blurred = scores + np.random.default_rng([seed, 1]).normal(size=len(scores))
        settings = ReportSettings(resamples=250, seed=seed + 1000)
        bootstrap = Bootstrap(pd.Series(patient), settings)
        sharp, blunt = bootstrap.auc(labels, scores), bootstrap.auc(labels, blurred)
        estimates = bootstrap.calls(labels, scores >= 0.5) | {
            "auc": sharp,
            "difference": sharp - blunt,
            "mean": mean_of([sharp, blunt]),
            "auc by image": Bootstrap(pd.Series(range(len(labels))), settings).auc(labels, scores),
        }
        intervals = {name: estimates[name].interval for name in truth}
        covered.append(
            {name: low <= truth[name] <= high for name, (low, high) in intervals.items()}
        )
    coverage = pd.DataFrame(covered).mean()
    assert coverage.pop("auc by image") < 0.8  # what ignoring the patients would cost
    assert coverage.between(0.92, 0.98).all(), coverage  # three standard errors of 500 studies


def test_the_order_of_the_rows_moves_no_interval():
    patient, labels, scores = study(1)
    forward, backward = (
        Bootstrap(pd.Series(patient[::step]), ReportSettings()).auc(labels[::step], scores[::step])
        for step in (1, -1)
    )
    assert forward.interval == backward.interval


def test_a_flawless_record_on_few_patients_is_not_called_certain():
    labels = np.array([1.0] * 6 + [0.0] * 30)
    bootstrap = Bootstrap(pd.Series(range(36)), ReportSettings())
    exact = [pytest.approx(0.5407, abs=1e-4), 1]  # Clopper and Pearson's interval for 6 of 6
    assert bootstrap.auc(labels, labels).interval == exact
    assert bootstrap.calls(labels, labels == 1)["sensitivity"].interval == exact
    assert bootstrap.calls(labels, labels == 2)["sensitivity"].interval == [
        0,
        pytest.approx(1 - 0.5407, abs=1e-4),
    ]


def test_one_positive_patient_gives_a_figure_and_no_interval():
    bootstrap = Bootstrap(pd.Series(list("aabcde")), ReportSettings())
    estimate = bootstrap.auc(np.array([1.0, 1, 0, 0, 0, 0]), np.array([6, 3, 1, 2, 4, 5]))
    assert estimate.named("auc") == {"auc": 0.75, "auc_ci": None}


@pytest.mark.parametrize("label", [0.0, 1.0, np.nan])
def test_one_class_or_no_images_give_nothing(label):
    bootstrap = Bootstrap(pd.Series(range(9)), ReportSettings())
    labels, scores = np.full(9, label), np.linspace(0, 1, 9)
    for estimate in (
        bootstrap.auc(labels, scores),
        bootstrap.average_precision(labels, scores),
        bootstrap.calls(labels, scores > 0.5)["balanced_accuracy"],
    ):
        assert (estimate.value, estimate.interval) == (None, None)


def test_a_mean_keeps_its_findings_in_every_resample():
    common, rare = Estimate(np.array([0.6, 0.5, 0.7]), 50), Estimate(np.array([0.9, np.nan, 1]), 2)
    absent = Estimate(np.full(3, np.nan), 0)
    assert mean_of([common, rare, absent]).draws == pytest.approx([0.75, 0.7, 0.85])
    assert mean_of([absent]).value is None
