"""Per-image PCA: an image's rows are the samples, and its columns the features.

A packed image is one float32 scale per component, the mean row as uint8, and then the components
and the rows' scores as int8. With float32 factors it would be larger than the image itself.
"""

import numpy as np

from raycxr.errors import InputError

_INT8_MAX = 127


def _layout(size: int, components: int) -> np.dtype:
    if not 1 <= components <= size:
        raise InputError(
            f"An image of {size} px cannot have {components} PCA components; ask for 1 to {size}."
        )
    return np.dtype(
        [
            ("scales", "<f4", (components,)),
            ("mean", "u1", (size,)),
            ("basis", "i1", (components, size)),
            ("scores", "i1", (size, components)),
        ]
    )


def packed_length(size: int, components: int) -> int:
    return _layout(size, components).itemsize


def compress(image: np.ndarray, components: int) -> np.ndarray:
    """Pack a square uint8 image into `packed_length` bytes."""
    packed = np.zeros(1, _layout(len(image), components))
    mean = np.rint(image.mean(axis=0))
    centred = image - mean
    _, vectors = np.linalg.eigh(centred.T @ centred)
    basis = vectors[:, ::-1][:, :components].T
    # Dividing by the signed peak fills int8, and settles the sign, which eigh leaves open.
    peaks = np.take_along_axis(basis, np.abs(basis).argmax(axis=1, keepdims=True), axis=1)
    basis = np.rint(basis / peaks * _INT8_MAX)
    # Least squares against the rounded basis makes up for part of the rounding.
    scores = np.linalg.solve(basis @ basis.T, basis @ centred.T).T
    scales = np.abs(scores).max(axis=0).clip(min=1e-12) / _INT8_MAX
    packed[0] = (scales, mean, basis, np.rint(scores / scales))
    return packed.view(np.uint8)


def expand(packed: np.ndarray, size: int, components: int) -> np.ndarray:
    """Turn N packed images into an N x size x size uint8 array."""
    parts = np.ascontiguousarray(packed).view(_layout(size, components))[:, 0]
    images = (parts["scores"] * parts["scales"][:, None]) @ parts["basis"].astype(np.float32)
    images += parts["mean"][:, None]
    return np.rint(images.clip(0, 255, out=images), out=images).astype(np.uint8)


def explained_variance(image: np.ndarray) -> np.ndarray:
    """Return the share of the variance that 1, 2, ... components keep."""
    kept = np.cumsum(np.linalg.svd(image - image.mean(axis=0), compute_uv=False) ** 2)
    return kept / kept[-1] if kept[-1] > 0 else np.ones_like(kept)
