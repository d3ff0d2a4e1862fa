"""Fit a linear model under g-priors, of which only the variances g are left to integrate.

One variance is integrated by the trapezoidal rule on log g, which converges exponentially for such
an integrand. Several go to the importance sampler that serves any other model.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from pymc_theories.engine.fit import Fit
from pymc_theories.estimators import importance, smc
from pymc_theories.estimators.adaptive import Adaptive
from pymc_theories.estimators.base import Effort, Estimate, log_mean_exp, normalise, resample
from pymc_theories.estimators.batched_importance import quick_estimates
from pymc_theories.estimators.linear.collapsed import Collapsed
from pymc_theories.estimators.linear.normal_scores import NormalScores
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.search.modes import ModeSearch, missed_modes

_WIDEST_STEP, _STEP_IN_DEVIATIONS = 0.5, 0.8
"""Either bound on the step leaves the rule an error near 1e-8."""
_ROUNDING = 1e-5
_EDGE, _MOST_AT_EDGE = 2.0, 1e-4
"""An estimate is doubted if more than this share of the mass is so near the greatest log g."""
_KEPT = 1024
"""The points of a sampled posterior that are kept for its draws."""
_FINER = 16
"""Draws of one variance come from a grid with so many times the steps."""
_SEARCH = ModeSearch(starts=32, runs=2, from_likelihood=False)
_COMPONENTS = (1, 4, 8)
_BATCH, _MOST_BATCHED, _DRAWS = 256, 4, 100
"""Simulations are fitted so many at once, if they have so few variances, and keep so many draws."""
_QUICK_ROUNDS = 4
"""After so many doubted rounds, the normal scores give way to tempering."""


def conjugate_fit(target: Collapsed, effort: Effort, rng: Any) -> tuple[Fit, np.ndarray]:
    """Fit one outcome. Also give posterior points of log g, if there are several variances.

    `rng` makes the random stream, since most models need none.
    """
    kept = np.empty((0, target.dim))
    if target.dim <= 1:
        estimate = _by_quadrature(target)
        x, weights, sample = estimate.points.x, estimate.weights, np.inf
        x, weights = x[weights > 1e-12], weights[weights > 1e-12]
    else:
        estimate = _by_sampling(target, effort, rng := rng())
        order = rng.permutation(len(estimate.weights))
        x = kept = estimate.points.x[order[resample(estimate.weights[order], _KEPT, rng)]]
        weights = np.full(_KEPT, 1 / _KEPT)
        sample = min(_KEPT, estimate.diagnostics["effective_sample"])
    doubt = _doubt(target, estimate)
    values, rounding = target.accuracies(x)
    accuracy = weights @ values
    error = np.sqrt(weights @ np.square(values - accuracy) / sample)
    se = np.hypot(estimate.se, weights @ rounding) if target.dim else 0.0
    value, se, accuracy, error = map(float, (estimate.log_evidence, se, accuracy, error))
    how = estimate.method, estimate.kind
    return Fit(*how, value, se, accuracy, error, estimate.diagnostics, doubt), kept


def conjugate_fits(
    target: Collapsed, effort: Effort, rng: np.random.Generator, names: Collection[str] = ()
) -> Iterator[Fit]:
    """Fit many outcomes, together where that is sound. Keep draws of `names`."""
    for batch in batched(range(len(target)), _BATCH, strict=False):
        some: Any = target.take(list(batch))
        with np.errstate(all="ignore"):
            is_quick = 1 < target.dim <= _MOST_BATCHED
            found = quick_estimates(some, rng, effort.tolerance) if is_quick else [None] * len(some)
            for i, estimate in enumerate(found):
                one = some.take([i])
                if estimate is None:
                    estimate = (
                        _by_sampling(one, effort, rng) if target.dim > 1 else _by_quadrature(one)
                    )
                draws = {}
                if names:
                    x = estimate.points.x[rng.permutation(resample(estimate.weights, _DRAWS, rng))]
                    draws = {k: y for k, y in one.completed(x, rng).items() if k in names}
                value, doubt = estimate.log_evidence, _doubt(target, estimate)
                yield Fit(
                    estimate.method, estimate.kind, value, estimate.se, doubt=doubt, draws=draws
                )


def _doubt(target: Collapsed, estimate: Estimate) -> str | None:
    if estimate.weights @ (estimate.points.x > target.most - _EDGE).any(-1) > _MOST_AT_EDGE:
        return "the model fits the data too nearly for the noise to be told from rounding"
    return estimate.doubt


def _by_quadrature(target: Collapsed, finer: int = 1) -> Estimate:
    if not target.dim:
        points = target.evaluate(np.empty((1, 1, 0)))[0]
        return Estimate("exact", "exact", points.density[0], 0.0, points, np.ones(1))
    step = min(_WIDEST_STEP, _STEP_IN_DEVIATIONS * np.sqrt(2 / (target.sizes[0] + 1))) / finer
    [least], [most] = target.least, target.most
    grid = most - step * np.arange(2 * ((most - least) // (2 * step) + 1))
    points = target.evaluate(grid[None, :, None])[0]
    weights = normalise(points.density)
    # The gap to the rule with twice the step bounds the error.
    error = np.hypot(2 * weights[::2].sum() - 1, _ROUNDING)
    value = log_mean_exp(points.density) + np.log(len(grid) * step)
    return Estimate("quadrature", "estimate", value, error, points, weights)


def _by_sampling(target: Collapsed, effort: Effort, rng: np.random.Generator) -> Estimate:
    """Sample the normal scores of the variances, unless the posterior has another shape."""
    scores: Any = NormalScores.of(target)
    if not scores.has_other_arm():
        standard = mixture.Mixture.at(np.zeros(target.dim), np.eye(target.dim))
        proposal = Adaptive.start(scores, standard, 0.0, [], (1, *_COMPONENTS))
        estimate = _sampled(proposal, effort, rng, _QUICK_ROUNDS)
        if estimate.doubt is None:
            points = replace(estimate.points, x=scores.log_g(estimate.points.x)[0])
            return replace(estimate, points=points)
    return _sampled(_tempered(target, rng), effort, rng, np.inf)


def _tempered(target: Any, rng: np.random.Generator) -> Adaptive:
    population = smc.temper(target, [rng], max(128, 24 * target.dim), mixing=0.5)
    particles, tempered = population.points, population.log_evidence
    fitted = mixture.fit(particles.x, np.ones(particles.x.shape[:2]), 1, [rng], skewed=True)
    [modes] = missed_modes(target, [rng], particles, tempered, fitted, _SEARCH)
    return Adaptive.start(target, fitted, tempered[0], modes, _COMPONENTS, particles[0])


def _sampled(
    proposal: Adaptive, effort: Effort, rng: np.random.Generator, most_doubted: float
) -> Estimate:
    size, spent = importance.first_size(proposal.cost, proposal.target.dim), 0.0
    budget = effort.budget or effort.limit / proposal.cost.point / 4
    for estimate in importance.rounds(proposal, rng, effort.tolerance, size):
        spent += estimate.diagnostics["effective_sample"] / estimate.diagnostics["efficiency"]
        most_doubted -= estimate.doubt is not None
        is_done = estimate.doubt is None and estimate.se <= effort.tolerance
        if is_done or not spent < budget or not most_doubted:
            break
    return replace(estimate, diagnostics={**estimate.diagnostics, "evaluations": spent})


@dataclass(frozen=True, eq=False)
class DeferredDraws(Mapping[str, np.ndarray]):
    """Posterior draws that are made when they are first read, as those of most models never are."""

    target: Any
    """Makes the `Collapsed` density."""
    points: np.ndarray
    size: int
    rng: Any
    """Makes the random stream."""

    def some(self, size: int) -> dict[str, np.ndarray]:
        """Make so many draws."""
        target, rng, x = self.target(), self.rng(), self.points
        weights = np.ones(len(x))
        with np.errstate(all="ignore"):
            if not len(x):
                grid = _by_quadrature(target, _FINER if size > _FINER**2 else 1)
                x, weights = grid.points.x, grid.weights
            return target.completed(x[rng.permutation(resample(weights, size, rng))], rng)

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        return self.some(self.size)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
