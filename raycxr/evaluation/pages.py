"""Render a self-contained page. Every value is escaped on its way in."""

import io

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from raycxr.evaluation import text
from raycxr.evaluation.measures import FEW_PATIENTS
from raycxr.evaluation.plots import data_url, member_colour
from raycxr.evaluation.subgroups import MIN_CASES, MIN_PATIENTS

_PICTURE_SIZE = (384, 384)


def render(template: str, **values: object) -> str:
    pages = Environment(
        loader=PackageLoader("raycxr.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "decimal": text.decimal,
        "signed": text.signed,
        "percent": text.percent,
        "listed": text.listed,
        "whole": "{:,}".format,
        "picture": _picture,
        "member_colour": member_colour,
    }
    pages.globals |= {
        "FEW_PATIENTS": FEW_PATIENTS,
        "MIN_PATIENTS": MIN_PATIENTS,
        "MIN_CASES": MIN_CASES,
    }
    return pages.get_template(template).render(values)


def _picture(pixels: np.ndarray) -> str:
    image, jpeg = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_PICTURE_SIZE)
    image.save(jpeg, "JPEG", quality=92)
    return data_url(jpeg.getvalue(), "jpeg")
