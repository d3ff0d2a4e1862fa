"""Cholesky factors of bands that are made of small equal blocks, as subjects' effects give.

LAPACK takes a band one column at a time. Here each step takes that column of every block at once.
Bands are laid out as in `sparse.Factors`, and a block is as large as the band is wide.
"""

import numpy as np

_LARGEST = 4
"""The steps grow with the square of a block's size, and beyond this LAPACK is as quick."""


def has_blocks(is_entry: np.ndarray) -> bool:
    """Tell whether no entry of a band's pattern links one block to the next."""
    size, width = is_entry.shape
    if not 1 < width <= _LARGEST or size % width:
        return False
    return not is_entry[np.arange(size)[:, None] % width + np.arange(width) >= width].any()


def factor(band: np.ndarray) -> np.ndarray:
    """Factor bands in place, and tell which were positive. The others become unit matrices."""
    width = band.shape[2]
    blocks = band.reshape(len(band), -1, width, width)
    for j in range(width):
        blocks[..., j, 0] = np.sqrt(blocks[..., j, 0])
        for k in range(1, width - j):
            blocks[..., j, k] /= blocks[..., j, 0]
        for k in range(1, width - j):
            for i in range(k, width - j):
                blocks[..., j + k, i - k] -= blocks[..., j, k] * blocks[..., j, i]
    sound = (band[..., 0] > 0).all(1)
    band[~sound] = np.arange(width) == 0
    return sound


def solve(band: np.ndarray, right: np.ndarray, is_transposed: bool) -> np.ndarray:
    """Solve with each factor or its transpose, for vectors shaped ``(matrices, vectors, size)``."""
    width = band.shape[2]
    blocks = band.reshape(len(band), 1, -1, width, width)
    x = right.copy().reshape(*right.shape[:2], -1, width)
    for j in reversed(range(width)) if is_transposed else range(width):
        if is_transposed:
            for k in range(1, width - j):
                x[..., j] -= blocks[..., j, k] * x[..., j + k]
        else:
            for k in range(1, j + 1):
                x[..., j] -= blocks[..., j - k, k] * x[..., j - k]
        x[..., j] /= blocks[..., j, 0]
    return x.reshape(right.shape)
