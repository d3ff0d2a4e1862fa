"""Temper one unit thoroughly: through its hard constraints, and from beyond its prior."""

from contextlib import suppress

import numpy as np

from pymc_theories.density.reshaping import adapted
from pymc_theories.density.softened import Softened
from pymc_theories.density.target import Density
from pymc_theories.estimators import smc
from pymc_theories.estimators.base import NowhereError
from pymc_theories.estimators.proposals.sinh_normal import Widened

_PROBES, _RARE = 1024, 0.01
"""Constraints are softened if fewer than this share of so many prior draws meet them."""


def moves(dim: int, is_thorough: bool) -> int:
    """Guess how often tempering moves each particle."""
    return (10 + 4 * dim + dim**3 // 40) * (3 if is_thorough else 1)


def reachable(density: Density, rng: np.random.Generator) -> Density:
    """Soften the hard constraints if hardly any draw from the prior meets them."""
    inside = np.isfinite(density.evaluate(density.draw([rng], _PROBES)).density).mean()
    return density if inside > _RARE or density.summation is not None else Softened.of(density)


def explored(density: Density, rng: np.random.Generator, size: int) -> smc.Population:
    """Temper from the prior or, if that finds no density, from a far wider distribution."""
    for widen in (False, True):
        softened = reachable(density, rng)
        with suppress(NowhereError):
            population = smc.explore(Widened.of(softened, [rng]) if widen else softened, rng, size)
            if np.isfinite(density.evaluate(population.points.x).density).all():
                return population
    raise NowhereError


def framed(density: Density, rng: np.random.Generator) -> Density:
    """Take the funnels out, with frames fitted to a first tempering."""
    if not density.framed:
        return density
    return adapted(density, explored(density, rng, max(512, 32 * density.dim)).points.x)[0]
