"""What a caller of `predict` or the server may state: the precision, and facts of the patient."""

from collections.abc import Callable

import numpy as np

from raycxr.errors import InputError
from raycxr.imaging.tags import Tags, parse_age, parse_sex, parse_view
from raycxr.inference.bundle import Bundle
from raycxr.models.demographics import encode_demographics
from raycxr.runtimes.precision import FULL_PRECISION, Precision


def precision_asked(bundle: Bundle, asked: str | None) -> Precision | None:
    """Full precision can be insisted on. A reduced one is used only where it is known to hold."""
    if asked == FULL_PRECISION:
        return FULL_PRECISION
    if asked in (None, "auto"):
        return FULL_PRECISION if bundle.manifest.precision == FULL_PRECISION else None
    raise InputError(f"There is no precision '{asked}' to ask for; use auto or float32.")


def stated_tags(age: float | str | None, sex: str | None, view: str | None) -> Tags:
    """Read the fields as a label table's are read. The messages never repeat a value."""

    def parsed[Value](
        value: object, parse: Callable[[str], Value | None], mend: str
    ) -> Value | None:
        if value is None or value == "":
            return None
        if (result := parse(str(value))) is None:
            raise InputError(mend)
        return result

    return Tags(
        age=parsed(age, parse_age, "The age cannot be read; give years from 0 to 120."),
        sex=parsed(sex, parse_sex, "The sex cannot be read; give F or M."),
        view=parsed(view, parse_view, "The view cannot be read; give PA or AP."),
    )


def with_stated(own: Tags, stated: Tags) -> np.ndarray:
    """Return the head's inputs. What the caller states wins over a file's own tags."""
    age = own.age if stated.age is None else stated.age
    return encode_demographics(age, stated.sex or own.sex, stated.view or own.view)
