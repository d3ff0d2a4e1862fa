"""Put the values of an observed variable with gaps back in their places."""

import numpy as np
import pytensor.tensor as pt

from pymc_theories.density.expressions import sample, shape_of, substitute
from pymc_theories.density.graph import ModelGraph

_SEEN, _UNSEEN = "_observed", "_unobserved"
"""PyMC splits a variable with gaps into two with these suffixes, and names their union as it."""


def imputed(graph: ModelGraph) -> set[str]:
    """Name the free variables that fill the gaps in observed ones."""
    stems = (name.removesuffix(_SEEN) for name in graph.observed if name.endswith(_SEEN))
    return {stem + _UNSEEN for stem in stems} & graph.latent.keys()


def as_written(graph: ModelGraph, name: str, shape: tuple[int, ...]) -> tuple[str, np.ndarray]:
    """Give the name that the model gave an observed variable, and mark its elements with data."""
    stem = name.removesuffix(_SEEN)
    if stem + _UNSEEN not in imputed(graph) or stem not in graph.deterministics:
        return name, np.ones(shape, bool)
    seen, unseen = graph.observed[name], graph.latent[stem + _UNSEEN]
    marks = {
        seen: pt.constant(np.ones(shape, seen.type.dtype)),
        unseen: pt.constant(np.zeros(shape_of(unseen), unseen.type.dtype)),
    }
    return stem, sample(substitute([graph.deterministics[stem]], marks))[0][0] == 1
