import numpy as np
import pytest
from scipy.special import expit

from raycxr.inference.held_out import HeldOut, held_out_in


@pytest.mark.parametrize("made_in", ["float32", "int8"])
@pytest.mark.parametrize("wanted", ["float32", "int8"])
def test_held_out_scores_take_on_the_shift_of_a_precision(made_in, wanted):
    shifts, rng = {"float32": 0.0, "int8": 0.3}, np.random.default_rng(0)
    judged, exact = rng.normal(size=(50, 2)), rng.normal(size=(400, 2))
    members = {"256": HeldOut(exact + shifts[made_in], made_in)}
    found = held_out_in(wanted, members, lambda it: {"256": expit(judged + shifts[it])})
    np.testing.assert_allclose(found["256"], expit(exact + shifts[wanted]))
