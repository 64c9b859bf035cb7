import numpy as np
import pytest

from raycxr.evaluation.baseline import no_pixel_baseline
from raycxr.metrics import auc


def baseline_auc(scored, training):
    scores = no_pixel_baseline(scored, training, seed=0).scores["Pneumothorax"]
    return auc(scored.labels()["Pneumothorax"], scores)


@pytest.mark.parametrize("has_training_rows", [True, False])
def test_it_finds_what_the_view_gives_away(make_rows, make_scored, has_training_rows):
    # 5 in 6 positives and 5 in 14 negatives are AP, so the view alone has an AUC of 0.738.
    training = make_rows(2000, seed=1) if has_training_rows else None
    assert baseline_auc(make_scored(make_rows(2000)), training) == pytest.approx(0.738, abs=0.03)


def test_it_learns_nothing_from_the_scored_labels(make_rows, make_scored):
    training = make_rows(2000, seed=1)
    training["view"] = training["view"].map({"AP": "PA", "PA": "AP"})
    assert baseline_auc(make_scored(make_rows(2000)), training) < 0.3


def test_missing_values_are_handled_and_empty_columns_are_not_claimed(make_rows, make_scored):
    rows = make_rows().assign(sex=None, follow_up=np.nan)
    rows.loc[::3, ["age", "view"]] = None
    baseline = no_pixel_baseline(make_scored(rows), None, seed=0)
    assert baseline.inputs == ["age", "view"]
    assert np.isfinite(baseline.scores["Pneumothorax"]).all()


def test_a_finding_with_one_class_in_training_has_no_baseline(make_rows, make_scored):
    training = make_rows(seed=1).assign(**{"label:Mass": 0.0})
    baseline = no_pixel_baseline(make_scored(outputs=["Pneumothorax", "Mass"]), training, seed=0)
    assert list(baseline.scores) == ["Pneumothorax"]
