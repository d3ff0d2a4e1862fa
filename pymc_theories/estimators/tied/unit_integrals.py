"""Each unit's likelihood of some shared parameters, with its own parameters integrated out.

``L(t) = integral of p(data, u | t) du`` is estimated without bias by importance sampling. The
proposal for u is a linear regression on t, with residuals from a Student mixture.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from pymc_theories.estimators import smc, sobol
from pymc_theories.estimators.base import (
    Cost,
    NoEstimateError,
    Points,
    Streams,
    Target,
    effective_size,
    normalise,
    split_half_mean,
    usable,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import Mode, ModeSearch
from pymc_theories.estimators.search.shared_search import shared_search
from pymc_theories.estimators.weights import without_each

_BLOCK = 2**17
_COHORT = 64
_MODE_REACH = 8
"""Within this many deviations of a known mode, the proposals that were fitted there serve."""
MOST_NOISE = 0.3
"""The variance that the units' estimates may add to a shared point's log weight."""


class Units(Protocol):
    """The densities of several units' data and own parameters, given the shared values."""

    @property
    def dim(self) -> int:
        """The number of a unit's own coordinates."""

    @property
    def levels(self) -> np.ndarray:
        """As for a `Target`."""

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""

    def __len__(self) -> int: ...

    def take(self, units: Any) -> Self:
        """Select units by position."""

    def draw(self, rngs: Streams, values: np.ndarray) -> np.ndarray:
        """Draw own coordinates from their base, for values shaped ``(units, points, values)``."""

    def evaluate(self, values: np.ndarray, x: np.ndarray) -> Points:
        """Evaluate at own coordinates `x`."""

    def adapted(self, values: np.ndarray, x: np.ndarray) -> tuple[Self, np.ndarray]:
        """Take the funnels out around these points, and map them to the new coordinates."""


@dataclass(frozen=True)
class Common:
    """The shared parameters: their prior, and the map from its coordinates to their values."""

    prior: Target
    values: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class UnitsTarget:
    """The base of the targets over some shared coordinates, and then each unit's own."""

    units: Units

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        return self.units.cost

    @property
    def dim(self) -> int:
        """The number of shared and own coordinates."""
        raise NotImplementedError

    @property
    def levels(self) -> np.ndarray:
        """The ranges of the own coordinates that are discrete."""
        return self.units.levels

    def __len__(self) -> int:
        return len(self.units)

    def take(self, units: Any) -> Self:
        """Select units by position."""
        return replace(self, units=self.units.take(units))

    def gradient(self, x: np.ndarray, power: float = 1.0, value: bool = True) -> None:
        """Return None, so that callers take finite differences."""

    def initial(self) -> np.ndarray:
        """Give an empty list of starting points."""
        return np.empty((len(self), 0, self.dim))


@dataclass(frozen=True)
class Alone(UnitsTarget):
    """Each unit by itself, with what earlier units say of the shared parameters as their prior."""

    common: Common
    belief: Mixture | Mode | None

    @property
    def dim(self) -> int:
        """The shared coordinates come first, and then the own."""
        return self.common.prior.dim + self.units.dim

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw the shared coordinates from the belief, and the own from their base."""
        prior = self.common.prior
        shared = np.concatenate(
            [
                prior.draw([rng], size)
                if self.belief is None
                else self.belief.sample(rng.random((1, size, prior.dim + 2)))
                for rng in rngs
            ]
        )
        return np.concatenate([shared, self.units.draw(rngs, self.common.values(shared))], -1)

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate each unit, with the belief in place of the shared prior."""
        shared, own = np.split(x, [self.common.prior.dim], -1)
        points = self.units.evaluate(self.common.values(shared), own)
        flat = shared.reshape(1, -1, shared.shape[-1])
        prior = self.common.prior.evaluate(flat)
        base, density = prior.base, prior.density
        if self.belief is not None:
            base = usable(self.belief.log_density(flat))
            density = np.where(np.isfinite(density), base, -np.inf)
        shape = points.base.shape
        return Points(
            x,
            points.base + base.reshape(shape),
            points.density + density.reshape(shape),
            points.likelihood,
        )


@dataclass(frozen=True)
class SharedSample:
    """Draws of the shared parameters, by replicate, with each unit's log likelihood of them."""

    shared: np.ndarray  # (points, dim)
    log_ratio: np.ndarray  # (points,): the prior over the proposal
    likelihoods: np.ndarray  # (units, points)
    noise: Any = None
    """An estimate of each log likelihood's variance, unless they are surrogates."""
    is_fresh: Any = None
    """Whether each point had draws of its own."""

    def whole(self) -> np.ndarray:
        """Weigh the points for the posterior given all the units."""
        return usable(self.log_ratio + self.likelihoods.sum(0))

    def after(self, counts: Sequence[int] | np.ndarray) -> np.ndarray:
        """Weigh the points for the posterior after each of several numbers of units."""
        totals = self.likelihoods[: np.max(counts)].cumsum(0)
        return usable(self.log_ratio + totals[np.subtract(counts, 1)])

    def without_each(self) -> np.ndarray:
        """Weigh the points for the posterior without each unit."""
        return usable(self.log_ratio + without_each(self.likelihoods))


@dataclass(frozen=True)
class UnitIntegrals:
    """What `Cohort.integrate` found at each shared point, shaped ``(units, points, ...)``."""

    log_likelihood: np.ndarray
    noise: np.ndarray
    """An estimate of that value's variance."""
    points: Points
    """One draw from each unit's posterior given the shared point."""


@dataclass(frozen=True)
class _Regression:
    """A proposal for own coordinates: linear in the shared ones, with heavy-tailed residuals."""

    centre: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray
    residuals: Mixture


@dataclass
class Cohort:
    """Units of one structure, with proposals for their own parameters that follow the shared.

    Near each of the shared parameters' `known_modes` there is a proposal of its own, since a unit's
    parameters may lie somewhere else altogether in another mode.
    """

    units: Units
    positions: np.ndarray
    components: int = 1
    known_modes: Sequence[Mode] = ()
    _proposals: dict[int, _Regression] = field(default_factory=dict)

    @classmethod
    def start(
        cls,
        units: Units,
        positions: np.ndarray,
        common: Common,
        belief: Mixture | Mode | None,
        rng: np.random.Generator,
        known_modes: Sequence[Mode] = (),
    ) -> tuple[Cohort, np.ndarray]:
        """Find each unit's posterior by tempering. Also return its shared coordinates."""
        shared, own, components = _particles(Alone(units, common, belief), rng)
        units, own = units.adapted(common.values(shared), own)
        cohort = cls(units, positions, components, tuple(known_modes) if units.dim else ())
        cohort._fit(0, shared, own, np.isfinite(own).all(-1) * 1.0, rng)
        for cell, mode in enumerate(cohort.known_modes, 1):
            near, own, components = _particles(Alone(units, common, mode), rng)
            cohort.components = max(cohort.components, components)
            cohort._fit(cell, near, own, np.isfinite(own).all(-1) * 1.0, rng)
        return cohort, shared

    def _cells(self, shared: np.ndarray) -> np.ndarray:
        """Give each shared point the number of its nearest known mode, or 0 if none is near."""
        reach = np.full(shared.shape[:-1], shared.shape[-1] + _MODE_REACH**2)
        return np.argmin([reach, *(mode.squares(shared) for mode in self.known_modes)], 0)

    def refit(
        self, shared: np.ndarray, own: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fit the proposals to weighted draws of the shared and the own coordinates."""
        for cell in self._proposals:
            inside = weights * (self._cells(shared) == cell)
            if not self.known_modes or effective_size(inside).min() > 8 * own.shape[-1]:
                self._fit(cell, shared, own, inside, rng)

    def _fit(
        self,
        cell: int,
        shared: np.ndarray,
        own: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        if not self.units.dim:
            return
        weights = np.broadcast_to(weights / weights.sum(-1, keepdims=True), own.shape[:2])[
            ..., None
        ]
        shared, own = (np.where(weights > 0, x, 0.0) for x in (shared, own))
        centre = (weights * shared).sum(1, keepdims=True)
        scale = np.sqrt((weights * np.square(shared - centre)).sum(1, keepdims=True)) + 1e-100
        features = _features(shared, centre, scale)
        gram = (weights * features).mT @ features + 1e-9 * np.eye(features.shape[-1])
        slopes = np.linalg.solve(gram, (weights * features).mT @ own)
        slopes[..., self.units.dim - len(self.units.levels) :] = 0
        rngs = [rng] * len(own)
        residuals = mixture.fit(
            own - features @ slopes, weights[..., 0], self.components, rngs, self.units.levels
        )
        self._proposals[cell] = _Regression(centre, scale, slopes, residuals)

    def integrate(
        self,
        shared: np.ndarray,
        values: np.ndarray,
        size: int,
        rng: np.random.Generator,
        alike: bool = False,
    ) -> UnitIntegrals:
        """Estimate, without bias, each unit's likelihood at each shared point from `size` draws.

        With `alike`, every point takes the same draws.
        """
        count, dim = len(shared), self.units.dim
        if not dim:
            spread = np.broadcast_to(values, (len(self.units), *values.shape))
            points = self.units.evaluate(spread, np.empty((len(self.units), count, 0)))
            return UnitIntegrals(points.density, np.zeros_like(points.density), points)
        same = sobol.shifted(rng, len(self.units), size, dim + 2) if alike else None
        cells, parts = self._cells(shared), []
        for cell in np.unique(cells):
            rows, fitted = cells == cell, self._proposals[cell]
            step = max(_BLOCK // (size * rows.sum()), 1)
            blocks = [
                self._integrate(
                    slice(i, i + step), fitted, shared[rows], values[rows], size, rng, same
                )
                for i in range(0, len(self.units), step)
            ]
            logps, noise, points = zip(*blocks, strict=True)
            parts.append((np.concatenate(logps), np.concatenate(noise), Points.join(points)))
        logps, noise, points = zip(*parts, strict=True)
        order = np.argsort(np.argsort(cells, kind="stable"))
        return UnitIntegrals(
            np.hstack(logps)[:, order],
            np.hstack(noise)[:, order],
            Points.join(points, 1)[:, order],
        )

    def _integrate(
        self,
        some: slice,
        fitted: _Regression,
        shared: np.ndarray,
        values: np.ndarray,
        size: int,
        rng: np.random.Generator,
        same: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray, Points]:
        units, residuals = self.units.take(some), fitted.residuals[some]
        centre, scale, slopes = (x[some] for x in (fitted.centre, fitted.scale, fitted.slopes))
        shape = len(units), len(shared), size
        if same is None:
            uniforms = sobol.shifted(rng, shape[0] * shape[1], size, units.dim + 2)
        else:
            uniforms = np.tile(same[some], (1, shape[1], 1))
        offsets = residuals.sample(uniforms.reshape(len(units), -1, units.dim + 2))
        x = offsets + np.repeat(_features(shared, centre, scale) @ slopes, size, 1)
        spread = np.broadcast_to(np.repeat(values, size, 0), (*x.shape[:2], values.shape[-1]))
        points = units.evaluate(spread, x)
        log_weights = usable(points.density - residuals.log_density(offsets)).reshape(shape)
        log_likelihood, noise = split_half_mean(log_weights)
        edges = np.cumsum(normalise(log_weights), -1)
        picks = (edges < rng.random((*shape[:2], 1)) * edges[..., -1:]).sum(-1) + size * np.arange(
            shape[1]
        )
        return log_likelihood, np.nan_to_num(noise), points[np.arange(shape[0])[:, None], picks]


def _particles(alone: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """Draw each unit's shared and own coordinates, and say how many components they need."""
    search = ModeSearch() if alone.units.dim else None
    x, has_modes = particles(alone, rng, max(256, 32 * alone.dim), search)
    shared, own = np.split(x, [alone.common.prior.dim], -1)
    return shared, own, 4 if has_modes.any() else 1


def particles(
    target: Target,
    rng: np.random.Generator,
    size: int,
    search: ModeSearch | None,
    most: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Temper each unit, and put some particles in the modes that were lost. Say which had any."""
    rngs, has_modes = rng.spawn(len(target)), np.zeros(len(target), bool)
    population = smc.temper(target, rngs, size)
    if not np.isfinite(population.log_evidence).all():
        raise NoEstimateError(
            "A unit's data are impossible at every value of the shared effects that was tried."
        )
    x = population.points.x
    if search is None:
        return x, has_modes
    overall = mixture.fit(x, np.ones(x.shape[:2]), 1, rngs)
    found = shared_search(
        target, rngs, population.points, population.log_evidence, overall, search, most
    )
    for unit, modes in enumerate(found):
        has_modes[unit] = bool(modes)
        # A few particles in a missed mode are enough for the next refit to weigh it.
        for i, mode in enumerate(modes[:3]):
            near = mode.x + rng.standard_normal((size // 5, target.dim)) @ mode.factor.T
            logps = target.take([unit]).evaluate(np.vstack([mode.x, near])[None]).density[0]
            # Around the neck of a funnel, a Gaussian's draws have no density to speak of.
            near = near[logps[1:] > logps[0] - 10 - 2 * target.dim]
            x[unit, i : 5 * len(near) : 5] = near
    return x, has_modes


def cohorts_of(
    units: Units,
    positions: np.ndarray,
    common: Common,
    belief: Mixture | Mode | None,
    rng: np.random.Generator,
    known_modes: Sequence[Mode] = (),
) -> Iterator[tuple[Cohort, np.ndarray]]:
    """Start cohorts that are small enough to fit in memory."""
    for start in range(0, len(units), _COHORT):
        some = np.arange(start, min(start + _COHORT, len(units)))
        yield Cohort.start(units.take(some), positions[some], common, belief, rng, known_modes)


def _features(shared: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    standard = ((shared - centre) / scale).clip(-8, 8)
    return np.concatenate([np.ones((*standard.shape[:-1], 1)), standard], -1)
