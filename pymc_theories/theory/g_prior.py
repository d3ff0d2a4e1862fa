"""Zellner's prior on some named slopes, each sub-model with the prior of its own covariates.

Given g the slopes are normal, and their precision is the covariates' correlation matrix over g. So
that each is a variable which a theory can speak of, they are written as a chain of conditionals.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory.predictions import Absent, Agnostic, Exactly, Prediction, Present

CORRELATIONS, VARIANCE, SLOPES = "covariate_correlations", "g_covariates", "covariate_column"
"""What a model calls the matrix, its g, and the dim that names the slope of each column."""
BY_LEVEL = "_by_level"
"""Ends the name of the levels' slopes, of which a term's own values are contrasts."""


def chain(
    correlations: Variable,
    g: Variable,
    shapes: Mapping[str, tuple[int, ...]],
    register: Callable[[str, Variable], Variable],
) -> None:
    """Make each slope's prior given the earlier ones. `register` returns its variable."""
    # With a lower triangular U such that U'U is the matrix, U times the slopes is standard.
    root = pt.linalg.cholesky(correlations[::-1, ::-1]).T[::-1, ::-1]
    earlier, start = list[Variable](), 0
    for name, shape in shapes.items():
        own = slice(start, start + int(np.prod(shape)))
        pull = root[own, :start] @ pt.concatenate(earlier) if start else pt.zeros(own.stop)
        if shape:
            inverse = pt.linalg.inv(root[own, own])
            prior = pm.MvNormal.dist(-inverse @ pull, chol=pt.sqrt(g) * inverse, shape=shape)
        else:
            pivot = root[start, start]
            prior = pm.Normal.dist(-pull[0] / pivot, pt.sqrt(g) / pivot)
        earlier.append(register(name, prior).ravel())
        start = own.stop


def leaving(predictions: Mapping[str, Any]) -> set[str]:
    """Name the effects that are given a value or a prior of their own."""
    return {
        name
        for name, x in predictions.items()
        if isinstance(x, Absent | Exactly) or not isinstance(x, Prediction)
    }


def conditioned(graph: ModelGraph, predictions: Mapping[str, Any]) -> ModelGraph:
    """Write the chain again without the slopes that are given a value or a prior of their own."""
    if CORRELATIONS not in graph.data or VARIANCE not in graph.latent:
        return graph
    columns: Sequence[str] = graph.coords[SLOPES] or ()
    stated = {name: predictions[name] for name in columns if predictions.get(name) is not None}
    for name, x in stated.items():
        is_region = isinstance(x, Prediction) and not isinstance(
            x, Absent | Agnostic | Exactly | Present
        )
        if is_region and name + BY_LEVEL in graph.deterministics:
            raise ValueError(
                f"{name!r} holds contrasts, so a sign or an order on it is not about the levels. "
                f"Write where='{name}{BY_LEVEL}[one level] > {name}{BY_LEVEL}[another]'."
            )
    if len({*columns}) > 1 and any(isinstance(x, Agnostic) for x in stated.values()):
        raise ValueError(
            "An Agnostic covariate changes the others' prior, which one model cannot hold. Use "
            "compare, or apply each branch as a theory."
        )
    gone = leaving(stated)
    if not gone or not (kept := [i for i, name in enumerate(columns) if name not in gone]):
        return graph
    changed = [graph]

    def register(name: str, prior: Variable) -> Variable:
        changed.append(changed[-1].redefine(name, prior, {name: prior}))
        return changed[-1].latent[name]

    shapes = {columns[i]: shape_of(graph.latent[columns[i]]) for i in kept}
    chain(graph.data[CORRELATIONS][np.ix_(kept, kept)], graph.latent[VARIANCE], shapes, register)
    return changed[-1]
