"""Find which terms of a density each parameter bears on, by moving it."""

from collections.abc import Callable

import numpy as np

from pymc_theories.comparison import posteriors
from pymc_theories.comparison.models import Group
from pymc_theories.density.audit import audit
from pymc_theories.density.draws import variables_at
from pymc_theories.density.forward import Forward
from pymc_theories.density.target import Density

_HELD = 2**21
"""The terms that are in memory at once."""
_ROUNDING = 1e-11
"""Sums of the same numbers may differ by this share, with their place in a batch."""
_SMALL = 0.2
"""Coordinates this near zero make no parameter exactly zero, and saturate no link function."""


def moved_terms(terms: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Tell which terms each of `count` moves changes. `terms` takes rows that mark the moves."""
    base = terms(np.zeros((1, count), bool))
    parts = np.array_split(np.eye(count, dtype=bool), min(count * base.size // _HELD + 1, count))
    return np.vstack([~np.isclose(terms(x), base, _ROUNDING, 0, equal_nan=True) for x in parts])


def rows_by_level(group: Group, unit: int, dim: str) -> np.ndarray:
    """Tell which of a unit's observations each level of a dim bears on, a row for each level."""
    template, rng = group.template, np.random.default_rng(0)
    checked = audit(template.graph, group.study.potentials, improper=True)
    graph, density = checked.graph, Density(template, checked).take([unit])
    axes = {
        name: graph.dims[name].index(dim)
        for name in (*graph.latent, *graph.deterministics)
        if dim in graph.dims.get(name, ())
    }
    x = rng.uniform(_SMALL / 2, _SMALL, (1, density.width))
    with np.errstate(all="ignore"):
        values = variables_at(density, x, list({**graph.latent, **axes}), rng)
    forward = Forward(template, graph)

    def terms(marks: np.ndarray) -> np.ndarray:
        given = {name: np.repeat(value, len(marks), 0) for name, value in values.items()}
        for name, axis in axes.items():
            levels = np.moveaxis(given[name], axis + 1, 1)
            levels[marks] = levels[marks] * (1 - _SMALL)
        return posteriors.flat(forward.log_likelihood(unit, len(marks), given))

    counts = [values[name].shape[axis + 1] for name, axis in axes.items()]
    return moved_terms(terms, counts[0]) if counts else np.zeros((0, 1), bool)
