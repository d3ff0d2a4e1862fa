"""Metropolis moves that leave a tempered density unchanged, and need no gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.estimators.base import Points, Streams, Target
from pymc_theories.estimators.proposals.mixture import Mixture


@dataclass(frozen=True)
class Mover:
    """A mixture of two Metropolis-Hastings kernels, for each unit.

    With `independence_chance` a point is redrawn from `proposal`, which can carry it to another
    mode (the independence sampler, Tierney 1994). Otherwise it steps along the difference of two
    `guides` (differential evolution, ter Braak 2006), in all coordinates or in one, which works
    where the proposal fits badly.
    """

    beta: np.ndarray  # (units,)
    proposal: Mixture
    guides: np.ndarray  # (units, points, dim)
    independence_chance: np.ndarray  # (units,)

    def __getitem__(self, units: Any) -> Mover:
        return Mover(*(field[units] for field in vars(self).values()))

    def step(self, target: Target, points: Points, rngs: Streams) -> np.ndarray:
        """Move `points` in place. Return each unit's acceptance rate of independence moves."""
        _, size, dim = points.x.shape
        uniforms = np.stack([rng.random((size, dim + 4)) for rng in rngs])
        is_independent = uniforms[..., -1] < self.independence_chance[:, None]
        # A point makes one kind of move, so both kinds can read the same random numbers.
        redrawn = self.proposal.sample(uniforms[..., :-2])
        stepped = points.x + self._differences(uniforms)
        new = target.evaluate(np.where(is_independent[..., None], redrawn, stepped))
        log_ratio = self._tempered(new) - self._tempered(points)
        correction = self.proposal.log_density(points.x) - self.proposal.log_density(new.x)
        accepted = np.log(uniforms[..., -2]) < log_ratio + np.where(is_independent, correction, 0.0)
        points[accepted] = new[accepted]
        return (accepted & is_independent).sum(-1) / np.maximum(is_independent.sum(-1), 1)

    def _tempered(self, points: Points) -> np.ndarray:
        beta = self.beta[:, None]
        mixed = (1 - beta) * points.base + beta * points.density
        return np.where(beta < 1, mixed, points.density)

    def _differences(self, uniforms: np.ndarray) -> np.ndarray:
        units, count, dim = self.guides.shape
        # The whole part of each scaled number picks a guide; the fraction is uniform again.
        fractions, picks = np.modf(uniforms[..., :2] * count)
        picks = picks.astype(int) + count * np.arange(units)[:, None, None]
        guides = self.guides.reshape(-1, dim)
        difference = guides[picks[..., 0]] - guides[picks[..., 1]]
        axis = (fractions[..., :1] * 2 * dim).astype(int)
        reach = np.exp(0.7 - 4 * fractions[..., 1:] ** 3)
        return difference * reach * np.where(axis < dim, axis == np.arange(dim), dim**-0.5)
