import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from raycxr.inference.combining import weighted_mean
from raycxr.inference.weighting import choose_members


def scored(images, strengths, seed=0, outputs=4):
    """Members that each see the truth through noise of their own."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((images, outputs)) < 0.2).astype(float)
    members = {
        name: expit(strength * labels + rng.normal(size=labels.shape) - 2)
        for name, strength in strengths.items()
    }
    return labels, members


def test_weights_beat_the_plain_mean_and_the_best_member_on_new_images():
    strengths = {"strong": 1.5, "fair": 0.9, "weak": 0.3, "useless": 0}
    weights = choose_members(*scored(600, strengths), optional=["fair", "useless"], patients=600)
    assert list(weights) == ["strong", "fair", "weak"]  # the weak one may not go
    assert weights["strong"] > weights["fair"] > weights["weak"] > 0
    labels, members = scored(5000, strengths, seed=1)
    fitted = weighted_mean({name: members[name] for name in weights}, weights)
    for rival in (weighted_mean(members, {}), members["strong"]):
        assert roc_auc_score(labels, fitted) > roc_auc_score(labels, rival) + 0.015


def test_few_patients_keep_the_weights_near_equal():
    labels, members = scored(600, {"strong": 1.5, "weak": 0.3})
    few, many = (choose_members(labels, members, [], it)["strong"] for it in (6, 600))
    assert 0.5 < few < 0.65 < 0.75 < many


@given(st.integers(0, 1000), st.integers(1, 60), st.integers(1, 4), st.floats(0, 1))
def test_any_validation_set_gives_shares(seed, images, count, unknown):
    labels, members = scored(images, {str(it): it for it in range(count)}, seed)
    labels[np.random.default_rng(seed).random(labels.shape) < unknown] = np.nan
    members["0"] = members["0"].round()  # some are sure, and wrong
    weights = choose_members(labels, members, list(members)[1:], images)
    assert sum(weights.values()) == pytest.approx(1, abs=1e-3)
    assert "0" in weights and min(weights.values()) > 0
