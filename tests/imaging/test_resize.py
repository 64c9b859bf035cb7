import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from raycxr.imaging.resize import resize
from tests.imaging.image_files import picture


def test_shrinking_averages_over_areas():
    pixels = np.random.default_rng(0).integers(256, size=(1024, 2048), dtype=np.uint8)
    for size, square in resize(pixels, [256, 512, 1024]).items():
        expected = pixels.reshape(size, 1024 // size, size, 2048 // size).mean(axis=(1, 3))
        assert np.abs(square - expected).max() <= 1


def test_enlarging_interpolates():
    expected = Image.fromarray(picture()).resize((128, 128), Image.Resampling.BILINEAR)
    assert np.abs(resize(picture(), [128])[128] - np.array(expected, int)).max() <= 1


def test_a_narrow_image_is_averaged_along_its_long_side():
    stripes = np.tile(np.array([255, 0, 0, 0], np.uint8), (8, 64))
    assert np.unique(resize(stripes, [64])[64]) == pytest.approx([64])


@given(
    st.integers(1, 900),
    st.integers(1, 900),
    st.lists(st.sampled_from([32, 256, 384, 512, 640]), min_size=1, unique=True),
)
def test_a_size_does_not_depend_on_the_others(height, width, sizes):
    pixels = np.random.default_rng(0).integers(256, size=(height, width), dtype=np.uint8)
    for size, square in resize(pixels, sizes).items():
        assert (square.shape, square.dtype) == ((size, size), np.uint8)
        assert np.array_equal(square, resize(pixels, [size])[size])
