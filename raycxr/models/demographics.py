"""Age, sex and view as inputs to the head."""

import math

import numpy as np
import pandas as pd

from raycxr.sources.columns import AGE, SEX, VIEW

DEMOGRAPHIC_FIELDS = 3
_SIDES = {"F": -1.0, "M": 1.0, "PA": -1.0, "AP": 1.0}


def encode_demographics(age: float | None, sex: str | None, view: str | None) -> np.ndarray:
    """Centre each field, so that a missing one is a zero and favours neither side."""
    years = 0.0 if age is None or math.isnan(age) else (age - 50) / 20
    return np.array([years, _SIDES.get(str(sex), 0.0), _SIDES.get(str(view), 0.0)], np.float32)


def demographics_of(rows: pd.DataFrame) -> np.ndarray:
    return np.stack(list(map(encode_demographics, rows[AGE], rows[SEX], rows[VIEW], strict=True)))
