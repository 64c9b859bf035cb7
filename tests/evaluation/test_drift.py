import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chi2_contingency

from raycxr.evaluation.drift import (
    FEWEST_IMAGES,
    STANDARD_ERRORS,
    WINDOW,
    FindingReference,
    Reference,
    signals,
)
from raycxr.inference.out_of_distribution import Appearance

FINDINGS, VALIDATION = 14, 300


def scores(random, count, shift=0.0):
    return expit(random.normal(-3 + shift, 1.2, (count, FINDINGS)))


def reference_of(validation, has_scores=True):
    findings = {
        str(number): FindingReference(
            prevalence=column.mean(),
            threshold=0.1,
            positive_rate=(column >= 0.1).mean() if has_scores else None,
            deciles=np.quantile(column, np.arange(1, 10) / 10).tolist() if has_scores else None,
        )
        for number, column in enumerate(validation.T)
    }
    return Reference(images=len(validation), patients=len(validation), findings=findings)


def alarms(probabilities, reference, abstained=0):
    found = signals(probabilities, np.arange(len(probabilities)) < abstained, np.ones(0), reference)
    return {it.kind for it in found if it.is_alarm}


@pytest.mark.parametrize("has_scores", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_the_same_source_is_quiet_and_a_shifted_one_is_not(seed, has_scores):
    random = np.random.default_rng(seed)
    reference, later = reference_of(scores(random, VALIDATION), has_scores), scores(random, 1000)
    assert not any(
        alarms(later[max(0, end - WINDOW) : end], reference) for end in range(10, 1001, 10)
    )
    expected = {"positive_rate", "scores"} if has_scores else {"mean_score"}
    assert alarms(scores(random, WINDOW, shift=1.5), reference) == expected
    assert not alarms(scores(random, FEWEST_IMAGES - 1, shift=3), reference)


def test_images_that_look_different_raise_the_alarm_whatever_their_scores():
    random = np.random.default_rng(0)
    usual = Appearance.of(random.normal(5, 2, (VALIDATION, 48)))
    reference = reference_of(scores(random, VALIDATION))
    reference = reference.model_copy(update={"novelty_deciles": usual.deciles})
    for mean, expected in ((5, []), (6.5, ["appearance"])):
        novelty = usual.novelty(random.normal(mean, 2, (WINDOW, 48)))
        found = signals(scores(random, WINDOW), np.zeros(WINDOW, bool), novelty, reference)
        assert [it.kind for it in found if it.is_alarm] == expected


def test_a_model_that_stops_finding_anything_raises_the_alarm():
    random = np.random.default_rng(0)
    assert "scores" in alarms(
        scores(random, WINDOW, -1.5), reference_of(scores(random, VALIDATION))
    )


def test_abstentions_raise_the_alarm_and_their_scores_are_ignored():
    random = np.random.default_rng(0)
    reference, later = reference_of(scores(random, VALIDATION)), scores(random, WINDOW)
    assert not alarms(later, reference, abstained=3)
    later[:40] = 1
    assert (
        alarms(later, reference, abstained=40)
        == alarms(later, reference, WINDOW)
        == {"abstentions"}
    )


def test_equal_scores_are_no_drift():
    assert not alarms(np.zeros((WINDOW, FINDINGS)), reference_of(np.zeros((VALIDATION, FINDINGS))))


@pytest.mark.parametrize("positives", range(30, 60, 3))
def test_the_positive_rate_is_judged_as_the_chi_squared_test_would(positives):
    def calls(count, total):
        return (np.arange(total) < count)[:, None].astype(float)

    table = [[positives, WINDOW - positives], [60, VALIDATION - 60]]
    is_significant = chi2_contingency(table, correction=False).statistic > STANDARD_ERRORS**2
    found = alarms(calls(positives, WINDOW), reference_of(calls(60, VALIDATION)))
    assert ("positive_rate" in found) == is_significant
