"""The mode search: find a posterior's mass from several sides, and hold an estimate to it.

Tempering follows the prior's bulk, so it loses a mode that is narrow or lies far out in the
prior. Where the prior and the data conflict it settles on a huge noise. So local searches also
start from the likelihood's own maximum, from the model's initial point, from well beyond the
prior's bulk, and from the best points that any other step saw.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pymc_theories.estimators.base import (
    GRADIENT_BUILD,
    GRADIENT_COST,
    Cost,
    Estimate,
    Points,
    Streams,
    Target,
    effective_size,
    gaussian_log_volume,
    log_mean_exp,
    quartile_spread,
    usable,
)
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.optimiser import curvature_factor, maximise, value_and_slope
from pymc_theories.estimators.wrapped import Wrapped

_LOOSE = 30
"""A coordinate this many times wider than another may be one that the data have not reached."""
_WAYPOINTS = np.array([0.0, 0.02, 0.3, 0.6])
"""Where the straight way from a start to the known peak is tested for a valley."""
_MOST_DRAWS = 1024
_EXCESS = 3.0
"""The log weight, over the mean, above which a proposal counts as missing a point."""
NEGLIGIBLE = np.log(1e-4)
"""The log share of the evidence below which a mode is left out."""
_PRIOR_POWER = 2.0**-7
"""What is left of the prior in the search for the likelihood's maximum.

It keeps that search finite where the likelihood is flat. A mode that so weak a prior removes has
far too little mass under the whole one.
"""
_EXACT_FROM = 32
"""From this many coordinates on, building the gradient costs less than finite differences do."""
_RUN_ITERATIONS, _TOGETHER = 40, 3
"""The iterations that a local search typically takes, and how many run at once."""
_CROSSOVERS = 256
"""How many mixtures of two peaks' coordinates are tried at most."""
CURVATURE_STEP = 0.2
"""A proposal wants the curvature over a fair part of a deviation, not at one point."""
_CELL = 0.25
"""The width that keeps a discrete coordinate at its value."""
_BATCHES, _BATCH = 8, 128
"""The mass around a mode is the least of this many importance estimates, of this size each."""


@dataclass(frozen=True)
class ModeSearch:
    """The size of a mode search: the `starts` that it screens, and its `runs` of the optimiser.

    If `exact`, the optimiser takes the model's gradient, and not finite differences.
    """

    starts: int = 128
    runs: int = 4
    exact: bool = False
    from_likelihood: bool = True
    """Whether it also starts from the likelihood's own maxima."""

    @classmethod
    def within(cls, seconds: float, cost: Cost, dim: int) -> ModeSearch:
        """Spend about so long: half on the starts, and half on optimising."""
        differences = cost.of(2 * dim * _TOGETHER)
        exact = differences > GRADIENT_COST * cost.of(_TOGETHER) + GRADIENT_BUILD / _RUN_ITERATIONS
        points, per_run = (
            seconds / cost.point / 2,
            _RUN_ITERATIONS * (GRADIENT_COST if exact else 2 * dim),
        )
        # Points that cost less than their batch does are as good as free.
        points = max(points, _RUN_ITERATIONS * cost.call / cost.point / 8)
        starts = int(np.clip(points / len(_WAYPOINTS), 16, 2**15))
        return cls(starts, int(np.clip(points / per_run, 2, 128)), exact)

    def uses_gradient(self, dim: int) -> bool:
        """Tell whether to take the model's gradient, and not finite differences."""
        return self.exact or dim >= _EXACT_FROM

    def maximise(
        self, target: Target, x: np.ndarray, scale: np.ndarray, **options: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Run the optimiser with these settings."""
        return maximise(target, x, scale, exact=self.uses_gradient(x.shape[-1]), **options)


@dataclass(frozen=True)
class Mode:
    """A peak, with its Gaussian approximation."""

    x: np.ndarray
    factor: np.ndarray
    log_mass: float
    is_maximum: bool = True
    """False where the search ended on a slope or an edge, which may belong to a known peak."""

    @classmethod
    def at(cls, x: np.ndarray, logp: float, factor: np.ndarray) -> Mode:
        """Weigh a peak by Laplace's approximation."""
        return cls(x, factor, logp + gaussian_log_volume(np.diag(factor)))

    @classmethod
    def of_sample(cls, x: np.ndarray, weights: np.ndarray, log_mass: float = np.nan) -> Mode:
        """Fit one Gaussian to some weighted points."""
        spread = np.atleast_2d(np.cov(x.T, aweights=weights + 1e-300, ddof=0))
        return cls(weights @ x, np.linalg.cholesky(spread + 1e-18 * np.eye(len(spread))), log_mass)

    @property
    def widths(self) -> np.ndarray:
        """The standard deviation of each coordinate."""
        return np.linalg.norm(self.factor, axis=1)

    def squares(self, x: np.ndarray) -> np.ndarray:
        """Give the squared Mahalanobis distance of some points."""
        return np.square((x - self.x) @ np.linalg.inv(self.factor).T).sum(-1)

    def holds(self, x: np.ndarray) -> bool:
        """Tell whether a search that ended at a point has found this same peak."""
        return bool(self.squares(x) < 4)

    def sample(self, uniforms: np.ndarray) -> np.ndarray:
        """Map points of the unit cube to draws from the Gaussian."""
        return self.x + ndtri(uniforms[..., : len(self.x)]) @ self.factor.T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the Gaussian's log density."""
        return -self.squares(x) / 2 - gaussian_log_volume(np.diag(self.factor))


def with_modes(fitted: Mixture, modes: Sequence[Mode], shares: ArrayLike) -> Mixture:
    """Add a component at each mode to one unit's mixture, with one or each of `shares`."""
    if not modes:
        return fitted
    peaks, factors = np.array([x.x for x in modes]), np.array([x.factor for x in modes])
    return fitted.with_components(peaks, factors, np.full(len(modes), shares))


class Ends(NamedTuple):
    """Where some local searches ended, each for one unit."""

    owner: np.ndarray
    x: np.ndarray
    logp: np.ndarray
    widths: np.ndarray
    may_matter: np.ndarray


@dataclass(frozen=True)
class _WeakPrior(Wrapped):
    """A target with nearly all of its prior taken out."""

    def evaluate(self, x: np.ndarray) -> Points:
        points = self.target.evaluate(x)
        logp = points.likelihood + _PRIOR_POWER * (points.density - points.likelihood)
        return replace(points, density=usable(logp))

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        return self.target.gradient(x, _PRIOR_POWER)


def likelihood_maxima(
    target: Target, x: np.ndarray, scale: np.ndarray, search: ModeSearch
) -> np.ndarray:
    """Maximise the likelihood from starts shaped ``(units, starts, dim)``."""
    units, count, dim = x.shape
    owner = np.repeat(np.arange(units), count)
    likelihood = _WeakPrior(target.take(owner))
    ends, _, _ = search.maximise(likelihood, x.reshape(-1, dim), scale[owner], precision=0.05)
    return ends.reshape(x.shape)


def missed_modes(
    target: Target,
    rngs: Streams,
    particles: Points,
    log_evidence: np.ndarray,
    fitted: Mixture,
    search: ModeSearch,
    seen: np.ndarray | None = None,
) -> list[list[Mode]]:
    """List, for each unit, the modes with mass that `fitted` would seldom reach.

    Parameters
    ----------
    particles, log_evidence, fitted
        Points of the known mass, its log, and a proposal that covers it.
    seen
        Further starts, shaped ``(units, points, dim)``.
    """
    ends = other_peaks(target, rngs, particles, log_evidence, fitted, search, seen)
    return modes_with_mass(target, ends, log_evidence, search)


def other_peaks(
    target: Target,
    rngs: Streams,
    particles: Points,
    log_evidence: np.ndarray,
    fitted: Mixture,
    search: ModeSearch,
    seen: np.ndarray | None,
) -> Ends:
    """Optimise from many sides, and keep the runs that end away from the known mass."""
    units, dim = np.arange(len(target)), target.dim
    best = particles.x[units, particles.density.argmax(-1)][:, None]
    spread, scale = _spread_out(target, rngs, search.starts)
    given = np.concatenate([target.initial(), best[:, :0] if seen is None else seen], 1)
    origins = np.concatenate([best, given[:, :2], spread[:, : min(search.runs // 16, 4)]], 1)
    near = np.minimum(scale[:, 0], np.maximum(particles.x.std(1), 1e-3 * scale[:, 0]))
    sure, near = given, np.nan_to_num(near, nan=1)
    if search.from_likelihood:
        sure = np.concatenate([likelihood_maxima(target, origins, near, search), given], 1)
    owner, starts = _beyond_valleys(target, spread, best, search.runs)
    owner = np.r_[np.repeat(units, sure.shape[1]), owner]
    starts = np.vstack([sure.reshape(-1, dim), starts])

    # Even a peak as wide as the prior has a bounded mass.
    lowest = log_evidence + NEGLIGIBLE - gaussian_log_volume(scale[:, 0])

    def excess(owner: np.ndarray, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values - log_evidence[owner] - fitted[owner].log_density(x[:, None])[:, 0]

    def ascend(owner: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Optimise, and keep the searches that end away from the known mass."""

        def is_known(searches: np.ndarray, x: np.ndarray) -> np.ndarray:
            return np.square(fitted[owner[searches]].whiten(x[:, None])).sum((1, 2)) < dim + 4

        if not len(owner):
            return owner, starts, np.empty(0), starts
        ends, values, widths = search.maximise(
            target.take(owner),
            starts,
            scale[owner, 0],
            stop_early=is_known,
            floor=lambda _: lowest[owner],
        )
        apart = np.isfinite(values) & ~is_known(np.arange(len(owner)), ends)
        # A peak inside the known mass can still be a spike, far above the proposal.
        apart |= excess(owner, ends, values) > _EXCESS
        return owner[apart], ends[apart], values[apart], widths[apart]

    found = ascend(owner, starts)
    for unit, start, steps in _plateau_starts(target, particles, best[:, 0]):
        more = np.array([unit]), *search.maximise(target.take([unit]), start, steps)
        found = tuple(map(np.concatenate, zip(found, more, strict=True)))
    if dim > 2 and (found[2] > 2 * lowest[found[0]] - particles.density.max(-1)[found[0]]).any():
        crossed = ascend(*_crossover_starts(target, rngs, best[:, 0], search, *found[:3]))
        found = tuple(map(np.concatenate, zip(found, crossed, strict=True)))
    owner, ends, values, widths = found
    may_matter = values > lowest[owner]
    if len(owner):
        may_matter &= excess(owner, ends, values) > _EXCESS
    return Ends(owner, ends, values, widths, may_matter)


def modes_with_mass(
    target: Target, ends: Ends, log_evidence: np.ndarray, search: ModeSearch
) -> list[list[Mode]]:
    """Measure the distinct peaks among some ends, and list each unit's that have mass."""
    modes: list[list[Mode]] = [[] for _ in log_evidence]
    for i in (i for i in np.argsort(-ends.logp) if ends.may_matter[i]):
        known, unit, x = modes[ends.owner[i]], target.take([ends.owner[i]]), ends.x[i]
        if not any(mode.holds(x) for mode in known) and not is_rounding_noise(unit, x):
            known.append(measured(unit, x, ends.logp[i], ends.widths[i], search))
    pairs = zip(modes, log_evidence + NEGLIGIBLE, strict=True)
    return [[mode for mode in own if mode.log_mass > least] for own, least in pairs]


def _beyond_valleys(
    target: Target, x: np.ndarray, best: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the highest starts from which the straight way to the known peak goes downhill."""
    if len(target.levels):  # The way crosses other whole values, which makes valleys everywhere.
        return np.empty(0, int), np.empty((0, target.dim))
    paths = x[:, :, None] + _WAYPOINTS[:, None] * (best[:, None] - x[:, :, None])
    logps = target.evaluate(paths.reshape(len(x), -1, target.dim)).density
    logps = logps.reshape(paths.shape[:3])
    ranks = np.where(np.diff(logps) < -1e-3, logps[..., :-1], -np.inf)
    chosen = np.argsort(-ranks.max(-1), axis=-1)[:, :count]
    owner, column = np.nonzero(np.isfinite(np.take_along_axis(ranks.max(-1), chosen, -1)))
    start = chosen[owner, column]
    return owner, paths[owner, start, ranks[owner, start].argmax(-1)]


def _plateau_starts(
    target: Target, particles: Points, best: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a unit, a start and its steps, where a loose coordinate gains by a tight one's value.

    A mixture's empty component lies on a plateau, from which no slope leads to the data.
    """
    spreads = particles.x.std(1)
    for unit in np.flatnonzero(spreads.max(1) > _LOOSE * spreads.min(1)).tolist():
        x, spread = best[unit], spreads[unit, :, None]
        is_pair = (spread > _LOOSE * spread.T) & (abs(x - x[:, None]) < 4 * spread)
        loose, tight = (axis[:_CROSSOVERS] for axis in np.nonzero(is_pair))
        if len(loose):
            moved, steps = np.tile(x, (len(loose), 1)), spread.T.copy()
            moved[range(len(loose)), loose] = x[tight] + spread[tight, 0]
            logps = target.take([unit]).evaluate(moved[None]).density[0]
            if logps[i := logps.argmax()] > particles.density[unit].max() + _EXCESS:
                steps[0, loose[i]] = steps[0, tight[i]]
                yield unit, moved[[i]], steps


def _crossover_starts(
    target: Target,
    rngs: Streams,
    best: np.ndarray,
    search: ModeSearch,
    owner: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Make starts that take some coordinates from the known peak, and the rest from another.

    Where two parts of a model each have two modes, the highest may pair them crosswise.
    """
    order = np.lexsort((-values, owner))
    units, first = np.unique(owner[order], return_index=True)
    count = min(_CROSSOVERS, 2 ** (target.dim + 1), 2 * search.starts)
    kept = min(search.runs, 4, count)
    masks = np.stack([rngs[unit].random((count, target.dim)) < 0.5 for unit in units])
    x = np.where(masks, ends[order[first], None], best[units, None])
    logps = target.take(units).evaluate(x).density
    logps[masks.all(-1) | ~masks.any(-1)] = -np.inf
    chosen = np.argsort(-logps)[:, :kept]
    return np.repeat(units, kept), np.take_along_axis(x, chosen[..., None], 1).reshape(
        -1, target.dim
    )


def is_rounding_noise(unit: Target, x: np.ndarray) -> bool:
    """Tell whether a density comes from lost digits, as a difference of huge log gammas does."""
    nudged = x * (1 + 1e-13 * np.arange(8)[:, None])
    return not np.ptp(unit.evaluate(nudged[None]).density) < 0.01


def measured(
    unit: Target, x: np.ndarray, logp: float, widths: np.ndarray, search: ModeSearch
) -> Mode:
    """Fit a Gaussian where a search ended."""
    exact, smooth = search.uses_gradient(unit.dim), unit.dim - len(unit.levels)
    x = np.r_[x[:smooth], np.round(x[smooth:])]
    widths = np.r_[widths[:smooth], np.full(unit.dim - smooth, _CELL)]
    held = _Rounded(unit, smooth) if len(unit.levels) else unit
    factor = curvature_factor(held, x, widths, exact=exact, step=CURVATURE_STEP)
    slope = value_and_slope(held, x[None, None], widths[None], exact)[1][0, 0]
    is_maximum = factor is not None and np.square(slope @ factor).sum() < 1
    return replace(
        Mode.at(x, logp, np.diag(widths) if factor is None else factor), is_maximum=is_maximum
    )


@dataclass(frozen=True)
class _Rounded(Wrapped):
    """A target whose discrete coordinates are drawn towards the middle of their cells."""

    smooth: int

    def evaluate(self, x: np.ndarray) -> Points:
        points, whole = self.target.evaluate(x), x[..., self.smooth :]
        pull = np.square((whole - np.round(whole)) / _CELL).sum(-1) / 2
        return replace(points, density=points.density - pull)


def unaccounted(
    unit: Target, rng: np.random.Generator, estimate: Estimate, modes: Sequence[Mode]
) -> float:
    """Find the log of the most mass, near one of some modes, that an estimate has left out.

    Each mode's own Gaussian gives a lower bound on the mass in an ellipsoid around it. The
    estimate's weighted points give an upper bound on what it has counted there.
    """
    sample = min(
        effective_size(estimate.weights), estimate.diagnostics.get("effective_sample", np.inf)
    )
    reach, most = unit.dim + 3 * np.sqrt(2 * unit.dim), -np.inf
    for mode in modes:
        z = rng.standard_normal((_BATCHES * _BATCH, unit.dim))
        squares = np.square(z).sum(-1)
        density = unit.evaluate((mode.x + z @ mode.factor.T)[None]).density[0]
        log_weights = np.where(squares < reach, density + squares / 2, -np.inf)
        volume = gaussian_log_volume(np.diag(mode.factor))
        mass = log_mean_exp(log_weights.reshape(_BATCHES, -1)).min() + volume
        share = estimate.weights @ (mode.squares(estimate.points.x) < reach)
        counted = share + 4 * np.sqrt(share / sample) + 4 / sample
        counted = estimate.log_evidence + 4 * min(estimate.se, 1.0) + np.log(counted)
        if mass > counted:
            most = max(most, mass + np.log1p(-np.exp(counted - mass)))
    return most


def _spread_out(target: Target, rngs: Streams, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Place starts, and give the prior's scale. Some samplers are slow, so draws are reused."""
    x = target.draw(rngs, min(count, _MOST_DRAWS))
    centre, scale = quartile_spread(x)
    offsets = x - centre
    if count > _MOST_DRAWS:
        picks = (rng.integers(_MOST_DRAWS, size=(2, count - _MOST_DRAWS)) for rng in rngs)
        mixed = [(own[i] - own[j]) / np.sqrt(2) for own, (i, j) in zip(offsets, picks, strict=True)]
        offsets = np.hstack([offsets, mixed])
    return centre + offsets * np.geomspace(1, 4, count)[:, None], scale
