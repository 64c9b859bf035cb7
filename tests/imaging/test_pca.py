import numpy as np
import pytest
from sklearn.decomposition import PCA

from raycxr.errors import InputError
from raycxr.imaging.decode import read_image
from raycxr.imaging.pca import compress, expand, explained_variance, packed_length
from raycxr.imaging.resize import resize
from raycxr.storage import Location
from tests.imaging.image_files import picture


def test_explained_variance_matches_scikit_learn():
    image = picture(64, 64)
    expected = PCA().fit(image.astype(float)).explained_variance_ratio_.cumsum()
    assert explained_variance(image) == pytest.approx(expected)


def test_a_radiograph_packs_to_a_third_and_comes_back_as_from_scikit_learn(real_data):
    file = real_data / "nih-originals" / "images" / "00000100_000.png"
    image = resize(read_image(Location.of(file)).pixels, [256])[256]
    packed = compress(image, 40)
    assert (packed.shape, packed.dtype) == ((packed_length(256, 40),), np.uint8)
    assert len(packed) < image.size / 3
    pca = PCA(40, svd_solver="full")
    expected = pca.inverse_transform(pca.fit_transform(image.astype(float))).clip(0, 255)
    assert np.abs(expand(packed[None], 256, 40)[0] - expected).mean() < 0.6


def test_a_batch_expands_row_by_row_even_with_a_flat_image():
    images = np.stack([picture(33, 33), picture(33, 33).T, np.full((33, 33), 7, np.uint8)])
    packed = np.stack([compress(image, 33) for image in images])
    assert np.abs(expand(packed, 33, 33).astype(int) - images).max() <= 2
    assert np.array_equal(compress(images[0].copy(), 33), packed[0])
    assert (explained_variance(images[2]) == 1).all()


def test_more_components_than_pixels_are_refused():
    with pytest.raises(InputError, match="1 to 32"):
        packed_length(32, 40)
