"""Draws of each unit given a group point, which work however small or large its spreads are.

Most follow the Gaussian likelihood that would turn a unit's group into its focus. The others take
their effects from the group point itself, and so reach the plateaus and modes that the focus lacks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import Points, usable
from pymc_theories.estimators.proposals import logistic
from pymc_theories.estimators.proposals.logistic import Logistic
from pymc_theories.estimators.tied.unit_draws import Normals
from pymc_theories.estimators.tied.unit_proposals import POINTS, UnitProposals, evaluated

_DEFENSIVE_SHARE = 4
"""There are this many focused draws for each of the others."""


@dataclass(frozen=True)
class _GivenGroup:
    """A focus, given some group points. Draws are shaped ``(units, points, draws, ...)``."""

    focus: Logistic
    normals: Normals
    means: np.ndarray
    roots: np.ndarray
    """With `means`, the distribution of the standardised effects."""

    @classmethod
    def of(cls, focus: Logistic, group: Normals, normals: Normals) -> Self:
        count = normals.means.shape[-1]
        centre, own = focus.means[..., :count], focus.factors[:, :count, :count]
        inverse, prior = np.linalg.inv(own), (x := group.inverses()[:, 0]).mT @ x
        sizes, axes = np.linalg.eigh(np.eye(count) - own.mT @ prior @ own)
        precision = (inverse.mT @ axes * sizes.clip(0)[:, None]) @ axes.mT @ inverse
        slopes = (centre - group.means) @ prior - (normals.means - centre) @ precision
        factors = np.nan_to_num(normals.factors)
        spread = np.linalg.inv(np.eye(count) + factors.mT @ precision[:, None] @ factors)
        # Rounding must not leave a tight unit's spread with a negative pivot.
        least = 1e-14 * spread.max((2, 3), keepdims=True) * np.eye(count)
        roots = np.linalg.cholesky((spread + spread.mT) / 2 + least)
        means = slopes[:, :, None] @ factors @ spread
        return cls(focus, Normals(normals.means, factors), means, roots)

    def effects(self, z: np.ndarray) -> np.ndarray:
        return self.normals.means[:, :, None] + z @ self.normals.factors.mT

    def _others(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the centre and the factor of the other coordinates, which follow the effects."""
        count, means, factors = z.shape[-1], self.focus.means[:, None], self.focus.factors[:, None]
        slopes = factors[..., count:, :count] @ np.linalg.inv(factors[..., :count, :count])
        gaps = self.effects(z) - means[..., :count]
        return means[..., count:] + gaps @ slopes.mT, factors[..., count:, count:]

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise, count = logistic.standard(uniforms, logistic.NORMAL_SCALE), self.means.shape[-1]
        z = self.means + noise[..., :count] @ self.roots.mT
        centres, factors = self._others(z)
        return z, centres + noise[..., count:] @ factors.mT

    def log_density(self, z: np.ndarray, others: np.ndarray) -> np.ndarray:
        centres, factors = self._others(z)
        return sum(  # type: ignore[return-value]
            logistic.log_density(gaps, root, logistic.NORMAL_SCALE)
            for gaps, root in ((z - self.means, self.roots), (others - centres, factors))
        )


def fresh_draws(
    proposals: UnitProposals,
    normals: Normals,
    units: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, Points, np.ndarray, np.ndarray]]:
    """Yield units with their points, log weights and standardised effects.

    Each is shaped ``(units, group points, draws)``, and each half of the draws is a sample.
    """
    count, points, wide = proposals.effects, normals.means.shape[1], size // _DEFENSIVE_SHARE
    step, dim = max(POINTS // (points * size), 1), proposals.focus.means.shape[-1]
    for rows in (units[i : i + step] for i in range(0, len(units), step)):
        shape = len(rows), points
        given = _GivenGroup.of(
            proposals.focus[rows], proposals.group.of_units(rows), normals.of_units(rows)
        )
        uniforms = sobol.shifted(rng, len(rows) * points, size, dim)
        z, others = given.sample(uniforms.reshape(*shape, size, dim))
        z = _interleaved(z, rng.standard_normal((*shape, wide, count)))
        spare, prior = np.empty((*shape, wide, dim - count)), _log_standard(z)
        broad = list(proposals.broad_others(rows))
        for own, proposal in broad:
            drawn = proposal.sample(rng.random((len(own), points * wide, dim - count + 2)))
            spare[own] = drawn.reshape(len(own), points, wide, -1)
        others, defensive = _interleaved(others, spare), prior + np.log(wide)
        for own, proposal in broad:
            flat = others[own].reshape(len(own), -1, dim - count)
            defensive[own] += proposal.log_density(flat).reshape(len(own), points, -1)
        log_chances = np.logaddexp(given.log_density(z, others) + np.log(size), defensive)
        x = np.concatenate([given.effects(z), others], -1).reshape(len(rows), -1, dim)
        found = evaluated(proposals.units.take(rows), x).reshaped(*z.shape[:3])
        yield rows, found, usable(found.density + prior - log_chances + np.log(size + wide)), z


def _log_standard(z: np.ndarray) -> np.ndarray:
    return -(np.einsum("...i,...i", z, z) + z.shape[-1] * np.log(2 * np.pi)) / 2


def _interleaved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join two kinds of draws, so that each half holds half of either."""
    (a, b), (c, d) = np.split(first, 2, 2), np.split(second, 2, 2)
    return np.concatenate([a, c, b, d], 2)
