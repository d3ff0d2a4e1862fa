"""Find the hyperparameters given which all the rest of a density is Gaussian."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine.importance_estimators import hyperparameter_search
from pymc_theories.engine.structure import Split, Structure
from pymc_theories.estimators.base import NoEstimateError
from pymc_theories.estimators.hierarchy.conditional import Conditional
from pymc_theories.estimators.hierarchy.marginal import Marginal
from pymc_theories.estimators.search.modes import ModeSearch
from pymc_theories.estimators.search.multistart import moderate_points

MOST_HYPERPARAMETERS = 12
"""Beyond this, a few hundred draws from one Student's t leave too small a sample."""
_LINE = np.array([0.0, -3.0, 3.0, -30.0, 30.0])
"""Where a variable's slopes are tested for a bend, in steps that its prior hardly feels."""
_STARTS = 16
"""The points among which a likely one is sought, to test around."""


@dataclass(frozen=True)
class GaussianEffects:
    """A split of a density's variables, read from one unit, for all the units of its graph."""

    hyperparameters: tuple[str, ...]
    conditional: Conditional
    reach: np.ndarray

    @classmethod
    def of(cls, structure: Structure) -> Self | None:
        """Split the first unit's density, or give None if it has no Gaussian part to speak of.

        A fixed effect that a theory restricts, or whose prior is not normal, joins the
        hyperparameters.
        """
        unit, rng = alone(structure.density, 0).non_centred(), np.random.default_rng(0)
        names = structure.hyperparameters[Split.GAUSSIAN]
        is_plain = unit.is_smooth and unit.summation is None
        if not is_plain or len(structure.columns(names)) > MOST_HYPERPARAMETERS:
            return None
        x, reach = moderate_points(unit, rng, _STARTS)
        start, graph = x[unit.evaluate(x[None]).density[0].argmax()], unit.audit.graph
        # A hard constraint leaves the slopes straight, so only the graph shows it.
        constrained = graph.parents(
            *(graph.potentials[x].copy() for x in unit.audit.prior_potentials)
        )
        names = tuple(
            name
            for name in unit.layout
            if name in {*names, *constrained} or _bends(unit, start, reach, unit.layout[name], rng)
        )
        outer = structure.columns(names)
        if len(outer) > min(MOST_HYPERPARAMETERS, unit.dim - 2):
            return None
        try:
            conditional = Conditional.of(unit, unit, outer, rng)
        except NoEstimateError:
            return None
        conditional = replace(conditional, pattern=conditional.pattern.for_many())
        return cls(names, conditional, reach[outer]) if conditional.is_gaussian else None

    def marginal(self, density: Density) -> Marginal:
        """Integrate the effects out of some units, whose coordinates are non-centred."""
        return Marginal(density, self.conditional, self.reach)

    def search(self, structure: Structure) -> ModeSearch:
        """Give the mode search that a fit of one unit alone would make."""
        if not self.conditional.dim:
            return ModeSearch()
        search = hyperparameter_search(replace(structure, total_units=1), self.conditional)
        return replace(search, exact=True)

    def restated(self, structure: Structure) -> Structure:
        """Hand the split to the estimators of single fits."""
        splits = {**structure.hyperparameters, Split.GAUSSIAN: self.hyperparameters}
        return replace(structure, hyperparameters=splits)


def alone(density: Density, unit: int) -> Density:
    """Select one unit without the others' data, which each new expression would have to prepare."""
    own = density.units[unit]
    return density.with_data(replace(density.template, data=[density.template.data[own]]), [own])


def _bends(
    unit: Density, start: np.ndarray, reach: np.ndarray, columns: slice, rng: np.random.Generator
) -> bool:
    """Tell whether one variable's density, given all the others, is no Gaussian."""
    x = np.tile(start, (len(_LINE), 1))
    x[:, columns] += _LINE[:, None] * reach[columns] * rng.standard_normal(len(reach[columns]))
    if (found := unit.gradient(x[None])) is None:
        return True
    logps, slopes = found[0][0], found[1][0][:, columns]
    bends = slopes[1::2] + slopes[2::2] - 2 * slopes[0]
    is_cut = np.isfinite(logps[0]) and not np.isfinite(logps).all()
    return bool(is_cut or not (abs(bends) <= 1e-9 * abs(slopes).max()).all())
