"""Seeded damage to every form. It runs in a child, so that a crash or a hang is a plain failure."""

import resource
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

from raycxr.imaging.decode import ImageError, decode
from tests.imaging.image_files import FORMS, picture

MAX_GROWTH_MB = 600


def decoded_or_none(data):
    try:
        return decode(data).pixels
    except ImageError:
        return None


def check_form(name, rounds):
    rng = np.random.default_rng(0)
    data = FORMS[name](picture())
    whole = decode(data).pixels
    for length in [*rng.integers(len(data), size=rounds), *range(len(data) - 12, len(data))]:
        pixels = decoded_or_none(data[:length])
        assert pixels is None or np.array_equal(pixels, whole), (name, length)
    for _ in range(rounds):
        corrupt = np.frombuffer(data, np.uint8).copy()
        reach = min(len(data), rng.choice([200, 800, len(data)]))  # headers matter most
        corrupt[rng.integers(reach, size=2)] = rng.integers(256, size=2)
        pixels = decoded_or_none(corrupt.tobytes())
        if pixels is not None:
            assert (pixels.ndim, pixels.dtype) == (2, np.uint8), name
            # Only PNG has checksums. In the others a changed byte can make another valid image.
            assert not name.startswith("png") or np.array_equal(pixels, whole), name


def peak_mb():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def test_damage_gives_a_clear_error_or_the_right_picture():
    result = subprocess.run(
        [sys.executable, "-m", "tests.imaging.test_damaged_images", "25"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-2000:]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    at_start = peak_mb()
    for form in FORMS:
        check_form(form, rounds=int(sys.argv[1]))
        assert peak_mb() - at_start < MAX_GROWTH_MB, form
