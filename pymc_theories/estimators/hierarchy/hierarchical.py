"""The proposal that draws hyperparameters, and then the rest given those.

The conditional Gaussians are only a proposal. A draw (t, u) has the weight
``p(t, u) / (q(t) q(u | t))``, averaged over several u for each t, so the estimate has no bias:
importance sampling squared (Tran et al. 2013).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.adaptive import Adaptive
from pymc_theories.estimators.base import (
    Cost,
    Estimate,
    NoEstimateError,
    Points,
    Reason,
    log_mean_exp,
    normalise,
    resample,
    usable,
)
from pymc_theories.estimators.hierarchy.conditional import Conditional, Gaussians
from pymc_theories.estimators.hierarchy.conditional_checks import check_one_peak, unreached
from pymc_theories.estimators.importance import Sample
from pymc_theories.estimators.proposals import warp
from pymc_theories.estimators.proposals.warp import Warp

_TYPICAL = 16
"""The outer points at which the inner proposal is tuned and checked."""
_PILOT_PAIRS, _MOST_PAIRS = 8, 256
_NEGLIGIBLE_NOISE = 0.1
"""A variance of the inner log weights that is too small to matter."""
_OUTER_VARIANCE = 0.1
"""About the relative variance of the outer weights, against which the inner ones are balanced."""
_MOST_WARPS = 4
_DRAW = 5e-8
"""The nominal seconds to draw, warp and colour one inner coordinate."""
_MOST_UNREACHED = 0.005
"""Short chains find only a part of the unreached mass, so little of it may pass as error."""
_FRINGE, _MOST_UNSOLVED = 1.5, 0.05
"""Newton's method is tried this much further out than the posterior lies, and may fail so often."""


@dataclass(frozen=True)
class _Unbiased:
    """A conditional whose evaluations are unbiased, and each end with a whole point."""

    conditional: Conditional
    rng: np.random.Generator
    warp: Warp | None = None
    pairs: int = 1

    def __getattr__(self, name: str) -> Any:
        return getattr(self.conditional, name)

    def __len__(self) -> int:
        return 1

    @property
    def draw_cost(self) -> float:
        return 2 * (self.target.cost.point + _DRAW * len(self.inner))

    @property
    def cost(self) -> Cost:
        newton = self.conditional.cost
        return Cost(newton.point * bool(self.dim) + self.pairs * self.draw_cost, newton.call)

    def evaluate(self, x: np.ndarray) -> Points:
        found = []
        fixed = None if self.dim else self.gaussians(x[0, :1], 1e-6)
        for outer in self.blocks(x[0], 2 * self.pairs):
            peaks = fixed or self.gaussians(outer)
            points, log_weights = self.draws(outer, peaks, self.pairs)
            picks = (log_weights + self.rng.gumbel(size=log_weights.shape)).argmax(1)
            chosen, density = points[np.arange(len(outer)), picks], log_mean_exp(log_weights)
            found.append(replace(chosen, x=np.hstack([outer, chosen.x]), density=density))
        return Points.join(found)[None]

    def draws(self, outer: np.ndarray, peaks: Gaussians, pairs: int) -> tuple[Points, np.ndarray]:
        """Draw antithetic pairs, between which much of the density's skew cancels."""
        z, log_chance = self._whitened(outer, peaks, pairs)
        count = len(peaks.mean)  # One, if there is no outer coordinate.
        inner = peaks.mean[:, None] + peaks.factors.colour(z.reshape(count, -1, z.shape[-1]))
        points = self.target.take([0] * count).evaluate(self.points(outer[:count], inner))
        points = points.reshaped(*log_chance.shape)
        return points, usable(points.density - log_chance + peaks.factors.log_volume[:, None])

    def _whitened(self, outer: np.ndarray, peaks: Gaussians, pairs: int) -> tuple[Any, Any]:
        """Draw whitened points. Their log densities are relative to a standard normal's peak."""
        shape = len(outer), pairs, 1, len(self.inner)
        if self.is_traced:
            u = self.rng.random(shape)
            u = np.concatenate([u, 1 - u], 2).reshape(len(peaks.mean), -1, shape[-1])
            z, log_chances = self.traced(outer, peaks).draw(u.swapaxes(0, 1))
            log_chance = (log_chances + np.log(2 * np.pi) / 2).sum(-1).T.reshape(len(outer), -1)
            return z.swapaxes(0, 1), log_chance
        noise, signs = self.rng.standard_normal(shape), [[1.0], [-1.0]][: 2 - self.is_gaussian]
        log_chance = np.repeat(-np.square(noise).sum((2, 3)) / 2, len(signs), 1)
        z = (noise * signs).reshape(*log_chance.shape, -1)
        z, log_jacobian = (z, 0.0) if self.warp is None else self.warp(z)
        return z, log_chance - log_jacobian

    def tuned(self, outer: np.ndarray) -> _Unbiased:
        """Fit the warp and the number of pairs to some typical outer points."""
        if self.is_gaussian:
            return self
        peaks, best = self.gaussians(outer), replace(self, warp=None)
        variance = best._variance(outer, peaks)
        for _ in range(0 if self.is_traced else _MOST_WARPS):
            trial = replace(best, warp=best._warp(outer, peaks))
            before, found = variance, trial._variance(outer, peaks)
            if not found > before + _NEGLIGIBLE_NOISE:
                best, variance = trial, found
            if found < _NEGLIGIBLE_NOISE or found > before / 2:
                break
        if not variance < np.log(_MOST_PAIRS):
            raise NoEstimateError(
                "Given the hyperparameters, the rest is far from Gaussian.", Reason.HEAVY_TAIL
            )
        relative = np.expm1(variance) + _NEGLIGIBLE_NOISE
        ratio = self.conditional.cost.point * bool(self.dim) / self.draw_cost
        pairs = max(np.sqrt(relative * ratio / _OUTER_VARIANCE), relative)
        guard = (best.warp or Warp.identity(len(self.inner))).guarded()
        return replace(best, warp=guard, pairs=int(np.clip(pairs, 1, _MOST_PAIRS)))

    def _variance(self, outer: np.ndarray, peaks: Gaussians) -> float:
        """Measure how much the log weight of a pair varies at one outer point."""
        log_weights = self.draws(outer, peaks, _PILOT_PAIRS)[1]
        each = log_mean_exp(log_weights.reshape(len(outer), -1, 2))
        each = np.maximum(each, each.max(1, keepdims=True) - 1e6)
        return float(np.nan_to_num(np.median(each.var(1, ddof=1)), nan=np.inf, posinf=np.inf))

    def _warp(self, outer: np.ndarray, peaks: Gaussians) -> Warp:
        z, ranks = Warp.design(self.rng, len(self.inner))
        z = z if self.warp is None else self.warp(z)[0]
        offsets = peaks.factors.colour(z.reshape(len(outer), warp.DRAWS // len(outer), -1))
        slopes = self.slopes(outer, peaks.mean[:, None] + offsets, False)[1]
        return Warp.fit(z, peaks.factors.whiten(slopes).reshape(z.shape), ranks)


@dataclass(frozen=True)
class Hierarchical:
    """A Student mixture over the outer coordinates, if there are any, and then the inner ones."""

    inner: _Unbiased
    outer: Adaptive | None

    @classmethod
    def of(cls, conditional: Conditional, outer: Adaptive | None, rng: np.random.Generator) -> Self:
        """Tune the inner proposal where the outer one has its mass.

        Raises
        ------
        NoEstimateError
            If the inner coordinates have no peak there, or more than one.
        """
        x = np.empty((_TYPICAL, 0))
        if outer is not None:
            x = outer.fitted.sample(rng.random((1, 2 * _TYPICAL, conditional.dim + 2)))[0]
            x = x[np.argsort(-outer.fitted.log_density(x[None])[0])]
        check_one_peak(conditional, x[:: len(x) // _TYPICAL], rng)
        return cls(_Unbiased(conditional, rng).tuned(x[:_TYPICAL]), outer)

    @property
    def cost(self) -> Cost:
        """What a weighted draw takes."""
        return self.inner.cost

    def weigh(self, rng: np.random.Generator, size: int) -> Sample:
        """Draw whole points, each of which ends with the target's coordinates."""
        if self.outer is None:
            points = self.inner.evaluate(np.empty((1, size, 0)))[0]
            return Sample(points, points.density)
        return replace(self.outer, target=self.inner).weigh(rng, size)  # type: ignore[arg-type]

    def refitted(self, sample: Sample, rng: np.random.Generator) -> Self:
        """Refit the outer mixture and, the first time, tune the inner proposal again."""
        if self.outer is None:
            return self
        inner = self.inner
        if not self.outer.history:
            inner = inner.tuned(self._typical(sample, _TYPICAL, rng))
        return type(self)(inner, self.outer.refitted(sample, rng))

    def checked(self, estimate: Estimate, rng: np.random.Generator) -> Estimate:
        """Look for what weights cannot show: where Newton's method fails, and unreached tails."""
        inner, dim = self.inner, self.inner.dim
        outer = estimate.points.x[resample(estimate.weights, 2 * _TYPICAL, rng), :dim]
        fringe = inner.gaussians(outer.mean(0) + _FRINGE * (outer - outer.mean(0)))
        if (np.isfinite(fringe.logp) & ~fringe.converged).mean() > _MOST_UNSOLVED:
            doubt = "Newton's method fails for some values of the hyperparameters"
            return estimate.doubted(Reason.NO_PEAK, doubt)
        if inner.is_traced or inner.warp is None:
            return estimate
        draws = len(estimate.weights) * inner.pairs
        missed = unreached(inner.conditional, inner.warp, outer, draws, rng)
        if missed > _MOST_UNREACHED:
            doubt = f"Markov chains find {missed:.0%} of the mass where the proposal does not reach"
            return estimate.doubted(Reason.HEAVY_TAIL, doubt)
        return replace(estimate, se=float(np.hypot(estimate.se, 2 * missed)))

    def _typical(self, sample: Sample, count: int, rng: np.random.Generator) -> np.ndarray:
        weights = normalise(sample.log_weights[: len(sample.points.x)])
        return sample.points.x[resample(weights, count, rng), : self.inner.dim]
