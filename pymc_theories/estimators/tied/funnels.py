"""A proposal for many funnels at once, as a hierarchy has one for each mean and its spread.

A mixture can follow a funnel or two, but would need a component for each combination of their
necks. So each coordinate that narrows with another is first standardised given that one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.estimators.base import effective_size
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import Mode, with_modes

_KNOTS = (0.002, 0.2, 0.7, 0.998)
"""The quantiles of a parent between which a location and a log scale are straight."""
_LEAST_SCORE = 3.5
"""The standard errors by which a coordinate's width must be seen to follow another coordinate."""
_STEPS = 4
_RIDGE = 0.5
"""The draws' worth of pull towards a constant location and scale."""


@dataclass(frozen=True)
class Funnel:
    """One coordinate's location and log scale, at some values of its parent coordinate."""

    child: int
    parent: int
    knots: np.ndarray
    locations: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, weights: np.ndarray, child: int, parent: int) -> Self:
        """Maximise a normal likelihood by Fisher scoring. The weights sum to one."""
        knots = np.quantile(x[:, parent], _KNOTS, weights=weights, method="inverted_cdf")
        basis = np.column_stack([np.interp(x[:, parent], knots, y) for y in np.eye(len(knots))])
        pull = _RIDGE / effective_size(weights) * np.eye(len(knots))

        def regressed(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            weighted = basis.T * weights / weights.sum()
            return np.linalg.solve(weighted @ basis + pull, weighted @ y)

        centre = weights @ x[:, child]
        gaps = x[:, child] - centre
        log_scales = np.full(len(knots), np.log(weights @ gaps**2) / 2)
        for _ in range(_STEPS):
            precisions = np.exp(-2 * basis @ log_scales)
            locations = regressed(gaps, weights * precisions)
            squares = np.square(gaps - basis @ locations) * precisions
            log_scales += regressed((squares - 1) / 2, weights).clip(-1, 1)
        return cls(child, parent, knots, centre + locations, log_scales)

    def at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the location and the log scale at some points."""
        parent = x[..., self.parent]
        location, scale = (
            np.interp(parent, self.knots, y) for y in (self.locations, self.log_scales)
        )
        return location, scale


def _funnels(x: np.ndarray, weights: np.ndarray) -> list[Funnel]:
    """Pair coordinates, the clearest pairs first. No parent is a child."""
    gaps = x - weights @ x
    sizes = abs(gaps) - weights @ abs(gaps)
    sizes, gaps = (y / np.sqrt(weights @ y**2) for y in (sizes, gaps))
    scores = abs((sizes.T * weights) @ gaps) * np.sqrt(effective_size(weights))
    np.fill_diagonal(scores, 0)
    scores, found = np.nan_to_num(scores), []
    while scores.max() > _LEAST_SCORE:
        child, parent = map(int, np.unravel_index(scores.argmax(), scores.shape))
        found.append(Funnel.fit(x, weights, child, parent))
        scores[[child, parent]] = scores[:, child] = 0
    return found


def _straightened(x: np.ndarray, funnels: Sequence[Funnel]) -> tuple[np.ndarray, np.ndarray]:
    """Standardise the children. Also give the log Jacobian of that."""
    u, log_slopes = x.copy(), np.zeros(x.shape)
    for funnel in funnels:
        location, log_scale = funnel.at(x)
        u[..., funnel.child] = (x[..., funnel.child] - location) * np.exp(-log_scale)
        log_slopes[..., funnel.child] = -log_scale
    return u, log_slopes


@dataclass(frozen=True)
class Funnelled:
    """One unit's mixture, in the coordinates that straighten some funnels."""

    funnels: Sequence[Funnel]
    mixture: Mixture

    @classmethod
    def fit(
        cls, x: np.ndarray, weights: np.ndarray, components: int, rng: np.random.Generator
    ) -> Self:
        """Fit to weighted points."""
        x, weights = x[weights > 0], weights[weights > 0] / weights.sum()
        funnels = _funnels(x, weights)
        u = _straightened(x, funnels)[0]
        return cls(funnels, mixture.fit(u[None], weights[None], components, [rng], skewed=True))

    def with_modes(self, modes: Sequence[Mode], share: float) -> Self:
        """Add a component at each mode."""
        moved = []
        for mode in modes:
            u, log_slopes = _straightened(mode.x, self.funnels)
            moved.append(replace(mode, x=u, factor=np.exp(log_slopes)[:, None] * mode.factor))
        return replace(self, mixture=with_modes(self.mixture, moved, share))

    def sobol_sample(self, rng: np.random.Generator, net: int) -> np.ndarray:
        """Draw replicates in turn, each at `net` scrambled Sobol points."""
        x = self.mixture.sobol_sample(rng, net)
        for funnel in self.funnels:
            location, log_scale = funnel.at(x)
            x[..., funnel.child] = location + np.exp(log_scale) * x[..., funnel.child]
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the log density at points shaped ``(1, points, coordinates)``."""
        u, log_slopes = _straightened(x, self.funnels)
        return self.mixture.log_density(u) + log_slopes.sum(-1)
