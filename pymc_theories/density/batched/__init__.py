"""Evaluate a PyTensor graph with NumPy, over many points and data sets at once.

Every tensor carries two extra leading axes, ``(points, units)``, each of length one where the
value does not vary along it. Nothing is compiled, so a graph is ready in milliseconds. Unlike
``vectorize_graph``, this keeps ``scan`` and data-dependent indexing batched, and one graph serves
data of any length.
"""

from pymc_theories.density.batched import control, indexing, kernels, linalg  # noqa: F401 (they register)
from pymc_theories.density.batched.program import (
    Batch,
    Program,
    RaggedError,
    SamplerError,
    Tally,
    is_batched,
    is_dense,
    is_foreign,
    unbatched,
)

__all__ = [
    "Batch",
    "Program",
    "RaggedError",
    "SamplerError",
    "Tally",
    "is_batched",
    "is_dense",
    "is_foreign",
    "unbatched",
]
