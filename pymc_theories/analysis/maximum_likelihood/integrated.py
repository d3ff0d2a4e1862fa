"""Units' likelihoods with their random effects integrated out, by Laplace's method."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from pymc_theories.density.target import Density
from pymc_theories.density.terms import differentiated
from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import log_mean_exp, quartile_spread, usable
from pymc_theories.estimators.hierarchy.conditional import BLOCK, Conditional
from pymc_theories.estimators.search import differences

_ITERATIONS, _PRECISION = 30, 1e-12
"""Newton's method runs this far, since an optimiser takes differences of what it gives."""
_CHECKING_DRAWS = 1024
"""These give the error of Laplace's method to about a thousandth of a nat for each unit."""
_NODES = 7
"""The nodes of Gauss-Hermite quadrature, which are ample for the skew and the kurtosis."""


@dataclass(frozen=True)
class _Joint:
    """The density of the data and the random effects, without the priors of all else."""

    density: Density
    effects: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.density, name)

    def take(self, units: Any) -> Self:
        return replace(self, density=self.density.take(units))

    def _total(self) -> Any:
        terms = self.density.terms
        return terms.total([*self.effects, *terms.parts[-1]])

    def height(self, x: np.ndarray) -> np.ndarray:
        return usable(self.density.run(("joint", self.effects), lambda: [self._total()], x)[0])


@dataclass(frozen=True)
class _Differentiable(_Joint):
    """The same, with its slopes along the effects."""

    expressions: Any

    @classmethod
    def of(cls, joint: _Joint) -> Self:
        blocks = {block.site.name: block for block in joint.terms.blocks}
        expressions = differentiated(joint._total(), [blocks[name] for name in joint.effects])
        held = tuple(name for name in blocks if name not in joint.effects)
        return cls(joint.density.changed(held=held), joint.effects, expressions)

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if self.expressions is None:
            return None
        key, slopes = ("joint gradient", self.effects, value), np.zeros(x.shape)
        found = self.density.run(key, lambda: self.expressions[not value :], x)
        height = usable(found.pop(0)) if value else np.zeros(x.shape[:2])
        for name, slope in zip(self.effects, found, strict=True):
            slopes[..., self.density.layout[name]] = slope.reshape(*x.shape[:2], -1)
        return height, slopes


class Integrated:
    """The marginal likelihoods of a density's units. Each search starts at the last best peak.

    Parameters
    ----------
    draws
        Posterior points, shaped ``(units, draws, dim)``.

    Raises
    ------
    NoEstimateError
        If a unit has many effects, and no gradient.
    """

    def __init__(
        self,
        density: Density,
        effects: Collection[str],
        draws: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._joint = _Joint(density, tuple(name for name in density.layout if name in effects))
        self._inner = density.columns(lambda block: block.site.name in effects)
        self._outer = np.setdiff1d(np.arange(density.dim), self._inner)
        # Of several peaks, the highest is the likeliest to hold the mass.
        best = self._joint.height(draws).argmax(1)
        self._start = draws[range(len(draws)), best]
        self._widths = quartile_spread(draws[..., self._inner])[1]
        self._sparse: list[Conditional] = []
        if len(self._inner) > differences.MOST_DIMENSIONS:
            held: Any = _Differentiable.of(self._joint)
            for i in range(len(density)):
                found = Conditional.of(density.take([i]), held.take([i]), self._outer, rng)
                # A rescaled Hessian is good enough for a proposal, but is not Laplace's.
                self._sparse.append(replace(found, reference=None))

    def heights(self, x: np.ndarray) -> np.ndarray:
        """Integrate at points shaped ``(units, points, dim)``, whose effects are not read."""
        if not len(self._inner):
            return self._joint.height(x)
        if self._sparse:
            return np.stack([self._sparse_heights(i, own) for i, own in enumerate(x)])
        size = x.size * len(differences.stencil(len(self._inner)))
        parts = np.array_split(np.arange(len(x)), min(size // (4 * BLOCK) + 1, len(x)))
        return np.vstack([self._dense(units, x[units]).log_integral for units in parts])

    def errors(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Estimate by how much Laplace's method falls short, at one point for each unit."""
        if not len(self._inner):
            return np.zeros(len(x))
        if self._sparse:
            return np.array([self._sparse_error(i, own) for i, own in enumerate(x)])
        return np.array([self._dense_error(i, own, rng) for i, own in enumerate(x)])

    def _dense_heights(self, units: np.ndarray, x: np.ndarray, inner: np.ndarray) -> np.ndarray:
        points = np.repeat(x[:, :, None], inner.shape[2], 2)
        points[..., self._inner] = inner
        flat = points.reshape(len(units), -1, x.shape[-1])
        return self._joint.take(units).height(flat).reshape(inner.shape[:-1])

    def _dense(self, units: np.ndarray, x: np.ndarray) -> differences.LaplaceFits:
        found = differences.peaks(
            lambda rows, inner: self._dense_heights(units[rows], x[rows], inner),
            np.repeat(self._start[units, None][..., self._inner], x.shape[1], 1),
            self._widths[units],
            _ITERATIONS,
            _PRECISION,
        )
        rows = np.flatnonzero(found.converged.any(1))
        best = rows, found.log_integral.argmax(1)[rows]
        self._start[np.ix_(units[rows], self._inner)] = found.x[best]
        self._widths[units[rows], 0] = found.widths[best]
        return found

    def _dense_error(self, unit: int, x: np.ndarray, rng: np.random.Generator) -> float:
        """Weigh the integrand and its Gaussian at the same draws, so that most noise cancels."""
        units, dim = np.array([unit]), len(self._inner)
        peak = self._dense(units, x[None, None])
        noise = special.ndtri(sobol.shifted(rng, 1, _CHECKING_DRAWS, dim))[0]
        z = noise * (1 + dim**-0.5)  # Wider than the Gaussian, whose tails may be too light.
        inner = peak.x[:, :, None] + z @ peak.factor.mT
        own = self._dense_heights(units, x[None, None], inner)[0, 0] - peak.logp[0, 0]
        proposal = -np.square(noise).sum(-1) / 2
        return log_mean_exp(own - proposal) - log_mean_exp(-np.square(z).sum(-1) / 2 - proposal)

    def _sparse_heights(self, unit: int, x: np.ndarray) -> np.ndarray:
        conditional, found = self._sparse[unit], []
        start = self._start[unit, conditional.inner]
        for some in conditional.blocks(x[:, self._outer]):
            peaks = conditional.gaussians(some, _PRECISION**0.5, np.tile(start, (len(some), 1)))
            heights = usable(peaks.logp + peaks.factors.log_volume)
            found.append((np.where(peaks.converged, heights, -np.inf), peaks.mean))
        heights, means = map(np.concatenate, zip(*found, strict=True))
        if np.isfinite(heights).any():
            self._start[unit, conditional.inner] = means[heights.argmax()]
        return heights

    def _sparse_error(self, unit: int, x: np.ndarray) -> float:
        """Integrate along each whitened axis, which is the whole error for independent effects."""
        conditional, outer = self._sparse[unit], x[None, self._outer]
        if conditional.is_gaussian:
            return 0.0
        peak = conditional.gaussians(
            outer, _PRECISION**0.5, self._start[[unit]][:, conditional.inner]
        )
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        size, total = len(conditional.inner), 0.0
        for axes in np.array_split(np.arange(size), len(nodes) * size**2 // BLOCK + 1):
            z = (axes[:, None] == np.arange(size))[:, None] * nodes[:, None]
            inner = peak.mean[:, None] + peak.factors.colour(z.reshape(1, -1, size))
            heights = self._joint.take([unit]).height(conditional.points(outer, inner))
            excess = heights.reshape(len(axes), -1) - peak.logp[0] + nodes**2 / 2
            total += special.logsumexp(excess, 1, weights / weights.sum()).sum()
        return float(total)
