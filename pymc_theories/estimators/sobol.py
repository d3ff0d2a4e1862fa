"""Randomised quasi-Monte Carlo: independent randomisations of a Sobol net (L'Ecuyer 2018).

Each gives an unbiased estimate, so their spread gives an honest error.
"""

from functools import lru_cache

import numpy as np
from scipy.stats import qmc

REPLICATES = 16
"""Enough for their spread to give the error to within a fifth."""
LARGEST_NET = 2**13
_AXES = 32
"""Beyond this many axes a net is little better than independent points."""


@lru_cache(maxsize=4)
def _nets(size: int) -> np.ndarray:
    """Give the 32 binary digits of several scrambled nets. A net's first points are a net too."""
    nets = [qmc.Sobol(_AXES, bits=32, rng=seed).random(size) for seed in range(REPLICATES)]
    return (np.stack(nets) * 2.0**32).astype(np.uint32)


def shifted(rng: np.random.Generator, count: int, size: int, dim: int) -> np.ndarray:
    """Draw `count` nets of `size` points in the open unit cube. `size` is a power of two.

    Scrambled nets are kept, and each use gets a fresh digital shift. That alone makes every point
    uniform and the nets independent.
    """
    axes, longest = min(dim, _AXES), 512 if size <= 512 else max(size, LARGEST_NET)
    digits = _nets(longest)[np.arange(count) % REPLICATES, :size, :axes]
    digits ^= rng.integers(2**32, size=(count, 1, axes), dtype=np.uint32)
    if dim > axes:
        rest = rng.integers(2**32, size=(count, size, dim - axes), dtype=np.uint32)
        digits = np.concatenate([digits, rest], -1)
    return (digits + 0.5) * 2.0**-32


def uniforms(rng: np.random.Generator, size: int, dim: int) -> np.ndarray:
    """Draw the usual number of replicates, shaped ``(REPLICATES, size, dim)``."""
    return shifted(rng, REPLICATES, size, dim)
