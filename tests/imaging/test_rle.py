"""Run-length pixels, against what pydicom's own encoder was given."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from raycxr.imaging.dicom_pixels import stored_values

SIDES = st.integers(1, 9)
GREY = arrays(st.sampled_from(["u1", "i1", "u2", "i2"]), st.tuples(SIDES, SIDES))
COLOUR = arrays(st.sampled_from(["u1", "u2"]), st.tuples(SIDES, SIDES, st.just(3)))


def encoded(values):
    dataset = Dataset()
    colours = "RGB" if values.ndim == 3 else "MONOCHROME2"
    dataset.set_pixel_data(values, colours, 8 * values.itemsize)
    dataset.compress(uid.RLELossless, values, encoding_plugin="pydicom")
    return dataset


def with_segment(segment):
    dataset = encoded(np.zeros((2, 3), np.uint8))
    dataset.PixelData = encapsulate([struct.pack("<16I", 1, 64, *[0] * 14) + segment])
    return dataset


@given(GREY | COLOUR)
def test_the_values_come_back(values):
    np.testing.assert_array_equal(stored_values(encoded(values)), values)


@pytest.mark.parametrize("segment", [b"\xfb\x07", b"\xfa\x07", b"\xfd\x07\x01\x07\x07\x00"])
def test_padding_is_left_out(segment):
    np.testing.assert_array_equal(stored_values(with_segment(segment)), np.full((2, 3), 7))


@pytest.mark.parametrize("segment", [b"\xfc\x07", b"\x81\x07" * 9])
def test_too_few_or_far_too_many_values_are_not_read(segment):
    with pytest.raises((ValueError, RuntimeError)):
        stored_values(with_segment(segment))
