"""Find where a theory leaves one of Bambi's automatic priors in force."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.formula_terms import FormulaTerms
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory import effects, levels
from pymc_theories.theory.predictions import Absent, Exactly, Prediction

type Place = list[int] | slice
"""Some of a variable's elements, by their flat positions."""

_ALL = slice(None)


def _located(key: str, graph: ModelGraph) -> tuple[str, Place]:
    if (found := levels.named(key, graph)) is not None:
        return found.term.variable, _ALL if found.weights is None else [i for i, _ in found.weights]
    name = key.partition("[")[0].strip()
    if name in graph.latent and (effect := effects.find(key, graph)) and effect.index:
        return name, [int(np.ravel_multi_index(effect.index, shape_of(graph.latent[name])))]
    return name, _ALL


def marks(graph: ModelGraph, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Mark, in each automatic prior, the elements that some keys name or that shape those."""
    variables = {**graph.latent, **graph.deterministics}
    found = {
        name: np.zeros(prod(shape_of(variables[name])), bool)
        for name in graph.formula.automatic
        if name in variables
    }
    for name, place in (_located(key, graph) for key in keys):
        if name in found:
            found[name][place] = True
        elif name in variables and place:
            for parent in found.keys() & graph.parents(variables[name].copy()):
                found[parent][:] = True
    return found


def in_force(predictions: Mapping[str, Any], graph: ModelGraph) -> dict[str, np.ndarray]:
    """Mark the elements of each automatic prior that some predictions neither fix nor replace."""
    places = {key: _located(key, graph) for key in predictions}
    # One group's effect leaves the spread of the others as it was.
    keys = [k for k, (name, x) in places.items() if x is _ALL or name in graph.formula.automatic]
    given = [key for key in keys if not isinstance(predictions[key], Prediction)]
    fixed = [key for key in keys if isinstance(predictions[key], Absent | Exactly)]
    # The narrower key wins, so it frees its element from a value that the whole was given.
    freed = [key for key in keys if places[key][1] is not _ALL and key not in fixed]
    is_given, is_fixed, is_freed = (marks(graph, own) for own in (given, fixed, freed))
    return {name: ~x & (~is_fixed[name] | is_freed[name]) for name, x in is_given.items()}


def remaining(predictions: Mapping[str, Any], graph: ModelGraph) -> FormulaTerms:
    """Describe a model's formula as it is once some predictions are applied."""
    kept = (name for name, mask in in_force(predictions, graph).items() if mask.any())
    return replace(graph.formula, automatic=tuple(kept))
