"""Recognise copies of one picture, across formats, sizes, windows and JPEG quality.

The descriptor is a perceptual hash: the signs of the cosine transform of the picture's detail. All
chests share their coarse shape, so only fine detail tells a copy from a patient's next image.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from raycxr.imaging.resize import resize

DESCRIBED_SIDE = 64
_DETAIL_SIGMA = 0.7
_COARSE_BITS, _FINE_BITS = 256, 2048
_COARSE_WORDS = _COARSE_BITS // 64
DESCRIPTOR_BYTES = (_COARSE_BITS + _FINE_BITS) // 8

# Coarse bits survive almost any change, and find candidates. Fine bits then decide.
_BY_FREQUENCY = np.argsort(
    np.square(np.indices((DESCRIBED_SIDE, DESCRIBED_SIDE))).sum(axis=0), None, kind="stable"
)
_COEFFICIENTS = np.r_[_BY_FREQUENCY[64:][:_COARSE_BITS], _BY_FREQUENCY[1024:][:_FINE_BITS]]
# Unrelated pictures differ in half of their bits, and the most alike of them in 39% of the fine.
_MOST_DIFFERENT_COARSE, _MOST_DIFFERENT_FINE = 0.35 * _COARSE_BITS, 0.34 * _FINE_BITS
_ROUNDS, _KEY_BITS, _NEIGHBOURS = 128, 32, 12


def describe_picture(pixels: np.ndarray) -> np.ndarray:
    """Return `DESCRIPTOR_BYTES` of uint8 for a grey image of any shape."""
    square = resize(pixels, [DESCRIBED_SIDE])[DESCRIBED_SIDE].astype(np.float32)
    detail = square - cv2.GaussianBlur(square, (0, 0), _DETAIL_SIGMA)
    contrast = np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), _DETAIL_SIGMA))
    # Dividing by the local contrast undoes the window. A power above 1 also lets texture count
    # for more than strong edges, such as borders, which many pictures have in common.
    evened = detail / (contrast + 1) ** 1.5
    return np.packbits(cv2.dct(evened).ravel()[_COEFFICIENTS] > 0)


def group_copies(descriptors: np.ndarray) -> np.ndarray:
    """Number the rows so that copies of one picture, and only they, share a number."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and no prediction needs it

    count = len(descriptors)
    if not count:
        return np.empty(0, int)
    words = np.ascontiguousarray(descriptors).view(np.uint64)
    groups = np.arange(count)
    for first, second in _candidates(words[:, :_COARSE_WORDS]):
        is_new = groups[first] != groups[second]
        first, second = first[is_new], second[is_new]
        differences = words[first, _COARSE_WORDS:] ^ words[second, _COARSE_WORDS:]
        is_copy = np.bitwise_count(differences).sum(axis=1) <= _MOST_DIFFERENT_FINE
        if is_copy.any():
            pairs = groups[first[is_copy]], groups[second[is_copy]]
            links = coo_array((np.ones(is_copy.sum()), pairs), shape=(count, count))
            groups = csgraph.connected_components(links, directed=False)[1][groups]
    return groups


def find_copies(descriptors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return, for each descriptor, a row of `known` that shows the same picture, or -1."""
    groups = group_copies(np.concatenate([known, descriptors]))
    row_of_group = np.full(len(groups), -1)
    row_of_group[groups[: len(known)]] = np.arange(len(known))
    return row_of_group[groups[len(known) :]]


def _candidates(coarse: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs of rows with similar coarse bits, in n log n time.

    This is locality-sensitive hashing (Charikar, 2002): sort by a random choice of bits, compare
    each row with the next few, and repeat. Copies land near each other in some round.
    """
    bits = np.unpackbits(np.ascontiguousarray(coarse).view(np.uint8), axis=1).T.copy()
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        keys = np.zeros(len(coarse), np.uint32)
        for bit in rng.choice(_COARSE_BITS, _KEY_BITS, replace=False):
            keys = keys << 1 | bits[bit]
        order = np.argsort(keys, kind="stable")
        in_order = coarse.T.take(order, axis=1)
        firsts, seconds = [], []
        for gap in range(1, _NEIGHBOURS + 1):
            different = np.bitwise_count(in_order[:, :-gap] ^ in_order[:, gap:])
            near = np.flatnonzero(different.sum(axis=0, dtype=np.uint16) <= _MOST_DIFFERENT_COARSE)
            firsts.append(order[near])
            seconds.append(order[near + gap])
        yield np.concatenate(firsts), np.concatenate(seconds)
