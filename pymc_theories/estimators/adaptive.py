"""Adaptive importance sampling from a mixture of Student t distributions (Cappé et al. 2008).

After each round the mixture q is refitted by EM to the last rounds' draws, weighted by
``p(x) / q(x)``. The weights are first tempered and truncated (Ionides 2008), so that a few draws
cannot collapse it. Only the refit sees those changed weights, and never the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import (
    Cost,
    Points,
    Streams,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    resample,
    tempered_weights,
    usable,
)
from pymc_theories.estimators.importance import Sample
from pymc_theories.estimators.moves import Mover
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import Mode, with_modes
from pymc_theories.estimators.search.multistart import shoulders_of
from pymc_theories.estimators.weights import SPARSE

_KEPT_POINTS, _KEPT_VALUES, _REFIT_POINTS = 2**17, 2**23, 2**13
"""A round keeps no more points or coordinates than this, and a refit uses fewer still."""
_MODES_SHARE, _EVEN_SHARE = 0.7, 0.1
"""Modes take these shares of the first draws: one by their masses, and one evenly."""
_PARTICLES, _MOVING_SECONDS = 256, 0.15
_PER_PRIOR_DRAW = 8
"""A defensive mixture makes so many draws for each that the prior makes."""
_UNSEEN = 128
"""A weight that is above the sample's size over this is too rare for 16 replicates to show."""


def weighed(target: Target, fitted: Mixture, uniforms: np.ndarray) -> tuple[Points, np.ndarray]:
    """Draw from each unit's mixture, and give the log weights."""
    x = fitted.sample(uniforms.reshape(len(target), -1, target.dim + 2))
    points = target.evaluate(x)
    return points, usable(points.density - fitted.log_density(x))


def first_samples(
    target: Target, rngs: Streams, fitted: Mixture, particles: Points, size: int
) -> list[Sample]:
    """Make the first round of many units at once."""
    net = size // sobol.REPLICATES
    uniforms = np.stack([sobol.uniforms(rng, net, target.dim + 2) for rng in rngs])
    points, log_weights = weighed(target, fitted, uniforms)
    ratios = particles.density - fitted.log_density(particles.x)
    missed = missed_share(ratios - log_mean_exp(log_weights)[:, None], size)
    return [Sample(points[i], log_weights[i], missed[i]) for i in range(len(target))]


def missed_share(
    log_ratios: np.ndarray, size: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Find the error that a sample cannot show, from the weights that posterior points would have.

    Without `weights` the points owe nothing to any proposal, so they show mass that all miss.
    """
    ratios = np.exp(usable(log_ratios))
    large = np.where(ratios > size / _UNSEEN, np.minimum(ratios, size), 0.0)
    unseen = np.sqrt(np.average(large, -1, weights) / size)
    return unseen if weights is not None else np.hypot(unseen, (ratios > size / SPARSE).mean(-1))


@dataclass(frozen=True)
class Adaptive:
    """One unit's mixture, with all that it is refitted from.

    Attributes
    ----------
    components
        The size of the mixture at each further refit. The last one holds from then on.
    particles
        Tempered draws of the posterior, if there are any.
    modes, shares
        Peaks that keep a component of their own, and the share of the draws that each takes.
    history
        Earlier points, with weights that sum to their effective size.
    is_defensive
        Whether some draws come from the prior. That bounds the weights in a funnel's wide mouth,
        where the data say little (Hesterberg 1995).
    is_moved
        Whether each refit makes new particles, by Metropolis moves from the weighted draws.
    """

    target: Target
    fitted: Mixture
    components: Sequence[int]
    particles: Points | None
    modes: Sequence[Mode]
    shares: np.ndarray
    history: Sequence[tuple[Points, np.ndarray]] = ()
    is_defensive: bool = False
    is_moved: bool = False

    @classmethod
    def start(
        cls,
        target: Target,
        fitted: Mixture,
        log_mass: float,
        modes: Sequence[Mode],
        components: Sequence[int],
        particles: Points | None = None,
    ) -> Self:
        """Start from a mixture that covers a known mass, and from other modes."""
        masses = normalise(np.array([log_mass, *(mode.log_mass for mode in modes)]))
        shares = _MODES_SHARE * masses[1:] + _EVEN_SHARE / max(len(modes), 1)
        return cls(target, with_modes(fitted, modes, shares), components, particles, modes, shares)

    @classmethod
    def around(
        cls, target: Target, modes: Sequence[Mode], shoulders: Sequence[Mode] | None = None
    ) -> Self:
        """Start from Laplace's approximation at each mode, and from the first one's shoulders."""
        main, *others = modes
        fitted = Mixture.at(main.x, main.factor, target.levels)
        others += shoulders_of(target, [main])[0] if shoulders is None else shoulders
        return cls.start(target, fitted, main.log_mass, others, (len(modes) + bool(others), 4, 8))

    @property
    def cost(self) -> Cost:
        """What a weighted draw takes."""
        return self.target.cost

    def weigh(self, rng: np.random.Generator, size: int) -> Sample:
        """Draw at scrambled Sobol points."""
        net, dim = min(size // sobol.REPLICATES, sobol.LARGEST_NET), self.target.dim
        kept, blocks = [], []
        for start in range(0, size, net * sobol.REPLICATES):
            x = self.fitted.sobol_sample(rng, net)
            if self.is_defensive:
                drawn = self.target.draw([rng], x.shape[1] // _PER_PRIOR_DRAW)
                x = np.hstack([y.reshape(sobol.REPLICATES, -1, dim) for y in (x, drawn)])
            points = self.target.evaluate(x := x.reshape(1, -1, dim))
            blocks.append(self._log_weights(replace(points, x=x)[0]))
            if start < min(_KEPT_POINTS, _KEPT_VALUES / points.x.shape[-1]):
                kept.append(points[0])
        return self._sample(Points.join(kept), np.concatenate(blocks), size)

    def sample_at(self, points: Points) -> Sample:
        """Weigh draws of the mixture that were evaluated elsewhere, along with other units'."""
        return self._sample(points, self._log_weights(points), len(points.x))

    def _sample(self, kept: Points, log_weights: np.ndarray, size: int) -> Sample:
        log_mean, errors = log_mean_exp(log_weights), [0.0]
        known = [] if self.particles is None else [(self.particles, None)]
        for points, weights in (*known, *self.history[-1:]):
            errors.append(float(missed_share(self._log_weights(points) - log_mean, size, weights)))
        return Sample(kept, log_weights, max(errors))

    def _log_weights(self, points: Points) -> np.ndarray:
        log_chance = self.fitted.log_density(points.x[None])[0]
        if self.is_defensive:
            log_chance = np.logaddexp(log_chance + np.log(_PER_PRIOR_DRAW), points.base)
            log_chance -= np.log1p(_PER_PRIOR_DRAW)
        return usable(points.density - log_chance)

    def refitted(self, sample: Sample, rng: np.random.Generator) -> Self:
        """Fit the mixture to the particles and the last two rounds."""
        dim, size = self.target.dim, len(sample.points.x)
        # A covariance needs more points than it has entries, or else it collapses.
        weights = tempered_weights(sample.log_weights[:size], min(dim * (dim + 8) / 2, size / 4))
        weights = np.minimum(weights, size**-0.5)
        least = weights.sum() / _REFIT_POINTS
        kept = rng.random(size) * least < weights
        weights = np.maximum(weights[kept], least)
        points = replace(sample.points, x=sample.points.x[:, :dim])[kept]
        history = [*self.history[-1:], (points, weights * effective_size(weights) / weights.sum())]
        pooled, particles = history.copy(), self.particles
        if self.is_moved:
            particles = self._moved(points[resample(weights, _PARTICLES, rng)], rng)
        if particles is not None:
            pooled.append((particles, np.full(len(particles.x), 0.5)))
        x, weights = np.vstack([p.x for p, _ in pooled]), np.concatenate([w for _, w in pooled])
        count, *later = self.components
        fitted = mixture.fit(x[None], weights[None], count, [rng], self.target.levels, skewed=True)
        fitted = with_modes(fitted, self.modes, self.shares / 2)
        return replace(
            self, fitted=fitted, components=later or [count], particles=particles, history=history
        )

    def _moved(self, points: Points, rng: np.random.Generator) -> Points:
        """Move some draws by Metropolis steps, to find tails that the mixture does not reach."""
        points, half = points[None], np.array([0.5])
        mover = Mover(np.ones(1), self.fitted, points.x.copy(), half)
        for _ in range(
            int(np.clip(_MOVING_SECONDS / self.cost.of(_PARTICLES), 2, 4 * self.target.dim))
        ):
            mover.step(self.target, points, [rng])
        return points[0]
