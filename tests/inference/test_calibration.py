import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from raycxr.inference.calibration import OperatingPoint, fit_operating_point
from raycxr.inference.precision_gate import expected_auc, judge
from raycxr.inference.settings import EnsembleSettings


def distorted(count, seed=0):
    """Labels, their true probabilities, and those of a model trained with class weights."""
    rng = np.random.default_rng(seed)
    truth = expit(rng.normal(-2.5, 1.5, count))
    return (rng.random(count) < truth).astype(float), truth, expit(2 * logit(truth) + 3)


def test_calibration_undoes_class_weights_as_logistic_regression_would():
    labels, truth, scores = distorted(20_000)
    point = fit_operating_point(labels, scores)
    reference = LogisticRegression(alpha=1e-9).fit(logit(scores)[:, None], labels)
    expected = [reference.coef_.item(), reference.intercept_.item()]
    assert [point.slope, point.intercept] == pytest.approx(expected, abs=0.01)
    assert np.abs(point.calibrate(scores) - truth).max() < 0.03


@given(st.integers(0, 1000))
def test_the_empirical_threshold_has_the_highest_youden_index(seed):
    labels, _, scores = distorted(300, seed)
    point = fit_operating_point(labels, scores, EnsembleSettings(threshold="empirical"))
    calls = point.calibrate(scores) >= point.threshold
    false, true, _ = roc_curve(labels, scores)
    assert calls[labels == 1].mean() - calls[labels == 0].mean() == pytest.approx(max(true - false))


def test_an_empirical_threshold_just_reaches_a_target_sensitivity():
    labels, _, scores = distorted(2000)
    rule = EnsembleSettings(threshold="empirical", sensitivity=0.95)
    point = fit_operating_point(labels, scores, rule)
    assert 0.95 <= (point.calibrate(scores[labels == 1]) >= point.threshold).mean() < 0.96


def test_calibration_keeps_the_ranking_of_a_model_that_is_wrong():
    labels, _, scores = distorted(500)
    assert fit_operating_point(1 - labels, scores).slope > 0


@pytest.mark.parametrize("positives", [0, 4])
def test_too_few_positives_give_no_yes_or_no(positives):
    labels = np.array([1.0] * positives + [0] * 50 + [np.nan] * 10)
    point = fit_operating_point(labels, np.full(len(labels), 0.5))
    assert point.threshold is None
    assert point.calibrate(np.array(0.5)) < 0.1


def answers(scores, threshold):
    return np.array(scores)[:, None], {"Mass": OperatingPoint(threshold=threshold)}


@pytest.mark.parametrize(("threshold", "passes"), [(0.505, True), (0.525, True), (0.535, False)])
def test_the_gate_lets_two_calls_in_a_hundred_change(threshold, passes):
    scores = np.arange(100) / 100
    assert judge(answers(scores, 0.505), answers(scores, threshold)).is_passed == passes


def test_the_expected_auc_is_the_mean_over_labels_drawn_from_the_risks():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 4, 2000)
    scores = risks + rng.normal(0, 0.2, 2000)
    drawn = [roc_auc_score(rng.random(2000) < risks, scores) for _ in range(200)]
    assert expected_auc(risks, scores) == pytest.approx(np.mean(drawn), abs=0.003)


@pytest.mark.parametrize(("shuffled", "passes"), [(20, True), (40, False)])
def test_the_gate_lets_the_auc_fall_by_three_thousandths(shuffled, passes):
    risks = np.arange(200) / 200
    worse = np.concatenate([risks[:shuffled][::-1], risks[shuffled:]])  # no call changes
    gate = judge(answers(risks, 0.8), answers(worse, 0.8))
    pairs = np.outer(risks, 1 - risks)
    lost = np.tril(pairs - pairs.T)[:shuffled, :shuffled].sum() / pairs.sum()
    assert (gate.auc_loss, gate.is_passed) == (pytest.approx(lost), passes)


def test_the_gate_stays_shut_where_it_cannot_judge():
    same = answers([0.1, 0.9], None)
    assert not judge(same, same).is_passed


def test_noisy_scores_do_not_pass_the_gate():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.1, 0.9, 1000)
    full, noisy = answers(scores, 0.5), answers(scores + rng.uniform(-0.1, 0.1, 1000), 0.5)
    gate = judge(full, noisy)
    assert gate.changed_share == pytest.approx(0.1 / 2 / 0.8, rel=0.3)  # half the noise's reach
    assert not gate.is_passed
