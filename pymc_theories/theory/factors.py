"""Tell how a Bambi model codes a factor, since that decides what an order of its levels means."""

import re

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot

from pymc_theories.density.expressions import descendants, sample, shape_of, substitute
from pymc_theories.density.graph import ModelGraph

_CHOSEN_REFERENCE = re.compile(r"\bT\([^,]*,\s*(?!levels\b)\S|Treatment\(\s*[^\s)]")


def is_factor(name: str, graph: ModelGraph) -> bool:
    """Tell whether a variable holds the coefficients of a Bambi term that has levels."""
    terms = [
        dim
        for dim in graph.dims.get(name, ())
        if dim and dim.endswith("_dim") and not dim.endswith("__factor_dim")
    ]
    has_levels = any(isinstance(x, str) for dim in terms for x in graph.coords.get(dim) or ())
    return "__obs__" in graph.dim_lengths and has_levels


def has_reference_level(name: str, graph: ModelGraph) -> bool:
    """Tell whether a factor's first level is left out, at zero. Refuse a coding that is unclear."""
    if not is_factor(name, graph):
        return False
    if (design := _design(name, graph)) is None:
        if "|" not in name:
            return False  # It is no term of the formula, but for example an ordinal threshold.
        raise _unclear(name, "its coding within groups cannot be read from the model")
    if graph.latent[name].ndim > 1:
        raise _unclear(name, "its last axis holds the responses, not the levels")
    if ":" in name:
        # Centring shifts a column, so its commonest value stands for the rows of other levels.
        modes = [x[counts.argmax()] for x, counts in map(np.unique_counts, design.T)]
        labels = graph.coords[graph.dims[name][0]] or ()
        if ((design != modes).sum(1) == 1).all() and not any(", " in x for x in labels):
            return False
        raise _unclear(name, "it is an interaction whose coefficients are not one for each level")
    design = (design - design.min(0)).round(9)
    levels_in_row = design.sum(1)
    if not np.isin(design, (0, 1)).all() or levels_in_row.max() > 1:
        raise _unclear(name, "its coefficients are contrasts other than treatment coding")
    if levels_in_row.all():
        return False
    if _CHOSEN_REFERENCE.search(name):
        raise _unclear(name, "the model does not say where in the order its reference level lies")
    return True


def _design(name: str, graph: ModelGraph) -> np.ndarray | None:
    """Read a term's columns of the design matrix, by setting each coefficient in turn to 1."""
    rv, outputs = graph.latent[name], list(graph.observed.values())
    following = descendants([rv], outputs)
    products = (x.outputs[0] for x in toposort(outputs) if isinstance(x.op, Dot))
    if (product := next((x for x in products if x in following), None)) is None:
        return None
    zeros = {x: pt.constant(np.zeros(shape_of(x), x.type.dtype)) for x in graph.latent.values()}
    shape = shape_of(rv)

    def column(unit: np.ndarray) -> Variable:
        return substitute([product], zeros | {rv: pt.constant(unit.reshape(shape))})[0]

    return np.stack([x.ravel() for x in sample(list(map(column, np.eye(np.prod(shape)))))], 1)


def _unclear(name: str, cause: str) -> ValueError:
    return ValueError(
        f"The order of the levels of {name!r} cannot be stated, because {cause}. Give each level "
        "a coefficient of its own, as in 'y ~ 0 + factor', or write the order with where=."
    )
