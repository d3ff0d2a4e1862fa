"""Coordinates that take the funnel out of a variable whose prior has a random scale.

Given its parents, such a variable has prior N(location, scale²). If its likelihood were
N(centre, 1 / precision), its posterior would be N(shift, spread²), and ``(x - shift) / spread``
would not depend on the scale at all (Kleppe 2019). A precision of zero is the usual non-centred
form, and a large one is the centred form. Any setting is a valid change of variables.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import multivariate
from pytensor.graph import Variable
from pytensor.tensor.random import basic

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import fresh_draw
from pymc_theories.density.graph import ModelGraph

OFF = -1.0
"""The precision that leaves a variable in the model's own coordinates."""

# The last two parameters of these are a location and a scale, in unconstrained coordinates.
LOCATION_SCALE = (
    basic.NormalRV,
    basic.LogNormalRV,
    basic.StudentTRV,
    basic.CauchyRV,
    basic.LaplaceRV,
    basic.LogisticRV,
)


def standardisation(location: Any, scale: Any, precision: Any, centre: Any) -> tuple[Any, ...]:
    """Give the origin, slope and offset for which ``(x - origin) * slope + offset`` is standard.

    It takes arrays or expressions. No digit is lost however small the scale is.
    """
    on = precision >= 0
    pull = on * precision * scale
    prior_share = 1 / (1 + pull * scale)
    slope = prior_share**0.5 / (on + (precision < 0) * scale)
    return (precision < 0) * location, slope, pull * prior_share * (centre - location)


@dataclass(frozen=True)
class Frame:
    """A variable's location and scale, and the two inputs that set its coordinates."""

    location: Variable
    scale: Variable
    standard: Variable
    """The distribution of its coordinates for a location of zero and a scale of one."""
    settings: tuple[Variable, Variable]

    def own(self, x: Variable) -> Variable:
        """Map the frame's coordinates to the model's."""
        precision, centre = self.settings
        on = precision >= 0
        prior_share = 1 / (1 + on * precision * self.scale * self.scale)
        shift = on * (prior_share * self.location + (1 - prior_share) * centre)
        return shift + pt.switch(on, self.scale * pt.sqrt(prior_share), 1.0) * x

    def log_density(self, x: Variable) -> Variable:
        """Give the prior's log density of the frame's coordinates."""
        origin, slope, offset = standardisation(self.location, self.scale, *self.settings)
        return self.standard_density((x - origin) * slope + offset) + pt.log(slope)

    def standard_density(self, z: Variable) -> Variable:
        """Give the prior's log density of non-centred coordinates."""
        node = self.standard.owner
        if isinstance(node.op, basic.NormalRV):
            density = -0.5 * pt.sqr(z) - np.log(2 * np.pi) / 2
        else:
            density = internals.op_logp(node.op, z, *node.inputs)
        return pt.switch(self.scale >= 0, density, -np.inf)


def frame_of(rv: Variable, x: Variable, graph: ModelGraph) -> Frame | None:
    """Make a frame for a variable with coordinates `x`, if it needs one."""
    op, others = rv.owner.op, []
    if isinstance(op, LOCATION_SCALE):
        *others, location, scale = op.dist_params(rv.owner)
    elif isinstance(op, multivariate.ZeroSumNormalRV):
        location, scale = pt.zeros(()), op.dist_params(rv.owner)[0]
        scale = pt.shape_padright(scale, x.ndim - scale.ndim)
    else:
        return None
    if not graph.parents(scale.copy()) or any(
        is_discrete(graph.latent[n]) for n in graph.parents(rv)
    ):
        return None
    is_normal = isinstance(op, basic.LogNormalRV | multivariate.ZeroSumNormalRV)
    family = basic.normal if is_normal else op
    standard = fresh_draw(family, x.type.shape, *others, np.float64(0), np.float64(1))
    return Frame(location, scale, standard, (x.type("precision"), x.type("centre")))
