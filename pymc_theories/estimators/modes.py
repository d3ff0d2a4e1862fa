"""The mode search: find a posterior's mass from several sides, and hold an estimate to it.

Tempering follows the prior's bulk, so it loses a mode that is narrow or lies far out in the
prior. Where the prior and the data conflict it settles on a huge noise. So local searches also
start from the likelihood's own maximum, from the model's initial point, from well beyond the
prior's bulk, and from the best points that any other step saw.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from pymc_theories.estimators.base import (
    Estimate,
    Points,
    Streams,
    Target,
    effective_size,
    log_mean_exp,
    normalise,
    quartile_spread,
    resample,
    usable,
)
from pymc_theories.estimators.climb import climb, curvature_factor, slope
from pymc_theories.estimators.proposal import Proposal

_WAYPOINTS = np.array([0.0, 0.02, 0.3, 0.6])
"""Where the straight way from a start to the known peak is tested for a valley."""
_MOST_DRAWS, _SKETCH = 1024, 8192
_NEGLIGIBLE = np.log(1e-4)
"""The log share of the evidence below which a mode is left out."""
_PRIOR_POWER = 2.0**-7
"""What is left of the prior in the search for the likelihood's maximum.

It keeps that search finite where the likelihood is flat. A mode that so weak a prior removes has
far too little mass under the whole one.
"""
_EXACT_FROM = 32
"""From this many coordinates on, building the gradient costs less than finite differences do."""
_CROSSINGS = 256
"""How many mixtures of two peaks' coordinates are tried."""
_CELL = 0.25
"""The width that keeps a discrete coordinate at its value."""
_BATCHES, _BATCH = 8, 128
"""The mass around a mode is the least of this many importance estimates, of this size each."""


@dataclass(frozen=True)
class Mode:
    """A peak, with its Gaussian approximation."""

    x: np.ndarray
    factor: np.ndarray
    log_mass: float
    is_summit: bool = True
    """False where the search ended on a slope or an edge, which may belong to a known peak."""

    @classmethod
    def at(cls, x: np.ndarray, height: float, factor: np.ndarray) -> Mode:
        """Weigh a peak by Laplace's approximation."""
        return cls(x, factor, height + np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum())

    def squares(self, x: np.ndarray) -> np.ndarray:
        """Give the squared Mahalanobis distance of some points."""
        return np.square((x - self.x) @ np.linalg.inv(self.factor).T).sum(-1)

    def sample(self, uniforms: np.ndarray) -> np.ndarray:
        """Map points of the unit cube to draws from the Gaussian."""
        return self.x + ndtri(uniforms[..., : len(self.x)]) @ self.factor.T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the Gaussian's log density."""
        return -self.squares(x) / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(self.factor)).sum()


@dataclass(frozen=True)
class _Likelihood:
    """A target with nearly all of its prior taken out."""

    target: Target

    def take(self, units: Any) -> Self:
        return type(self)(self.target.take(units))

    def evaluate(self, x: np.ndarray) -> Points:
        points = self.target.evaluate(x)
        height = points.likelihood + _PRIOR_POWER * (points.density - points.likelihood)
        return replace(points, density=usable(height))

    def gradient(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return self.target.gradient(x, _PRIOR_POWER)


def likelihood_maxima(target: Target, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Climb the likelihood from starts shaped ``(units, starts, dim)``."""
    units, count, dim = x.shape
    owner = np.repeat(np.arange(units), count)
    flattened: Any = _Likelihood(target.take(owner))
    exact = dim >= _EXACT_FROM
    return climb(flattened, x.reshape(-1, dim), scale[owner], exact=exact, precision=0.05)[
        0
    ].reshape(x.shape)


def missed_modes(
    target: Target,
    rngs: Streams,
    particles: Points,
    log_evidence: np.ndarray,
    fitted: Proposal,
    size: int,
    seen: np.ndarray | None = None,
) -> list[list[Mode]]:
    """List, for each unit, the modes with mass that `fitted` would seldom reach.

    Parameters
    ----------
    particles, log_evidence, fitted
        Points of the known mass, its log, and a proposal that covers it.
    size
        How many starts to spread over the prior. The best of them are climbed.
    seen
        Further starts, shaped ``(units, points, dim)``.
    """
    units, dim = np.arange(len(target)), target.dim
    best = particles.x[units, particles.density.argmax(-1)][:, None]
    spread, scale = _spread_out(target, rngs, size)
    given = np.concatenate([target.initial(), best[:, :0] if seen is None else seen], 1)
    origins = np.concatenate([best, given, spread[:, : min(size // 512, 4)]], 1)
    near = np.minimum(scale[:, 0], np.maximum(particles.x.std(1), 1e-3 * scale[:, 0]))
    sure = np.concatenate(
        [likelihood_maxima(target, origins, np.nan_to_num(near, nan=1)), given], 1
    )
    owner, starts = _beyond_valleys(target, spread, best, int(np.clip(size // 32, 4, 128)))
    owner = np.r_[np.repeat(units, sure.shape[1]), owner]
    starts = np.vstack([sure.reshape(-1, dim), starts])

    def ascend(owner: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Climb, and keep the searches that end away from the known mass."""

        def is_known(searches: np.ndarray, x: np.ndarray) -> np.ndarray:
            return np.square(fitted[owner[searches]].whiten(x[:, None])).sum((1, 2)) < dim + 4

        ends, values, widths = climb(
            target.take(owner),
            starts,
            scale[owner, 0],
            exact=dim >= _EXACT_FROM,
            pointless=is_known,
        )
        apart = np.isfinite(values) & ~is_known(np.arange(len(owner)), ends)
        # A peak inside the known mass can still be a spike, far above the proposal.
        apart |= values - log_evidence[owner] - fitted[owner].log_density(ends[:, None])[:, 0] > 3
        return owner[apart], ends[apart], values[apart], widths[apart]

    found = ascend(owner, starts)
    if len(found[0]) and dim > 2:
        more = ascend(*_crossed(target, rngs, best[:, 0], *found[:3]))
        found = tuple(map(np.concatenate, zip(found, more, strict=True)))
    owner, ends, values, widths = found

    modes: list[list[Mode]] = [[] for _ in units]
    if not len(owner):
        return modes
    excess = values - log_evidence[owner] - fitted[owner].log_density(ends[:, None])[:, 0]
    # Even a peak as wide as the prior has a bounded mass.
    most = values + np.log(2.5 * scale[owner, 0]).sum(-1) - log_evidence[owner]
    for i in np.argsort(-values):
        known, unit = modes[owner[i]], target.take([owner[i]])
        if excess[i] < 3 or most[i] < _NEGLIGIBLE or any(_holds(mode, ends[i]) for mode in known):
            continue
        if not _is_rounding_noise(unit, ends[i]):
            known.append(_measured(unit, ends[i], values[i], widths[i]))
    return [
        [mode for mode in found if mode.log_mass > total + _NEGLIGIBLE]
        for found, total in zip(modes, log_evidence, strict=True)
    ]


def _beyond_valleys(
    target: Target, x: np.ndarray, best: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the highest starts from which the straight way to the known peak goes downhill."""
    if len(target.levels):  # The way crosses other whole values, which makes valleys everywhere.
        return np.empty(0, int), np.empty((0, target.dim))
    paths = x[:, :, None] + _WAYPOINTS[:, None] * (best[:, None] - x[:, :, None])
    heights = target.evaluate(paths.reshape(len(x), -1, target.dim)).density
    heights = heights.reshape(paths.shape[:3])
    ranks = np.where(np.diff(heights) < -1e-3, heights[..., :-1], -np.inf)
    chosen = np.argsort(-ranks.max(-1), axis=-1)[:, :count]
    owner, column = np.nonzero(np.isfinite(np.take_along_axis(ranks.max(-1), chosen, -1)))
    start = chosen[owner, column]
    return owner, paths[owner, start, ranks[owner, start].argmax(-1)]


def _crossed(
    target: Target,
    rngs: Streams,
    best: np.ndarray,
    owner: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Make starts that take some coordinates from the known peak, and the rest from another.

    Where two parts of a model each have two modes, the highest may pair them crosswise.
    """
    order = np.lexsort((-values, owner))
    units, first = np.unique(owner[order], return_index=True)
    count = min(_CROSSINGS, 2 ** (target.dim + 1))
    masks = np.stack([rngs[unit].random((count, target.dim)) < 0.5 for unit in units])
    x = np.where(masks, ends[order[first], None], best[units, None])
    heights = target.take(units).evaluate(x).density
    heights[masks.all(-1) | ~masks.any(-1)] = -np.inf
    chosen = np.argsort(-heights)[:, :4]
    return np.repeat(units, 4), np.take_along_axis(x, chosen[..., None], 1).reshape(-1, target.dim)


def _is_rounding_noise(unit: Target, x: np.ndarray) -> bool:
    """Tell whether a height comes from lost digits, as a difference of huge log gammas does."""
    nudged = x * (1 + 1e-13 * np.arange(8)[:, None])
    return not np.ptp(unit.evaluate(nudged[None]).density) < 0.01


def _measured(unit: Target, x: np.ndarray, height: float, widths: np.ndarray) -> Mode:
    """Fit a Gaussian where a search ended."""
    exact, smooth = unit.dim >= _EXACT_FROM, unit.dim - len(unit.levels)
    x = np.r_[x[:smooth], np.round(x[smooth:])]
    widths = np.r_[widths[:smooth], np.full(unit.dim - smooth, _CELL)]
    held: Any = _Held(unit, smooth) if len(unit.levels) else unit
    factor = curvature_factor(held, x, widths, exact=exact)
    rise = slope(held, x[None, None], widths[None], exact)[0, 0]
    is_summit = factor is not None and np.square(rise @ factor).sum() < 1
    return replace(
        Mode.at(x, height, np.diag(widths) if factor is None else factor), is_summit=is_summit
    )


@dataclass(frozen=True)
class _Held:
    """A target whose discrete coordinates are drawn towards the middle of their cells."""

    target: Target
    smooth: int

    def evaluate(self, x: np.ndarray) -> Points:
        points, whole = self.target.evaluate(x), x[..., self.smooth :]
        pull = np.square((whole - np.round(whole)) / _CELL).sum(-1) / 2
        return replace(points, density=points.density - pull)

    def gradient(self, x: np.ndarray) -> None:
        return None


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
        volume = np.log(np.sqrt(2 * np.pi) * np.diag(mode.factor)).sum()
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


def all_peaks(target: Target, rng: np.random.Generator) -> list[Mode]:
    """List one unit's peaks, largest first, or none unless the searches seem to have found all.

    A peak that only one search found suggests others that none did.
    """
    x = target.draw([rng], 256)
    centre, scale = quartile_spread(x)
    count = int(np.clip(2000 // target.dim, 8, 32))
    starts = (centre + (x - centre) * np.linspace(0.5, 1.5, 256)[:, None])[0, :: 256 // count][
        :count
    ]
    climbers, scales = target.take([0] * count), np.tile(scale[0], (count, 1))
    # Along a curved ridge, steps gain little long before the peak.
    ends, values, widths = climb(
        climbers, starts, scales, exact=True, iterations=400, precision=1e-7
    )
    modes: list[Mode] = []
    waiting = np.argsort(-values)[: np.isfinite(values).sum()]
    while len(waiting) and values[waiting[0]] > values.max() - 30 - target.dim:
        best = waiting[0]
        factor = curvature_factor(target, ends[best], widths[best], exact=True)
        if factor is None:
            return []
        modes.append(Mode.at(ends[best], values[best], factor))
        there = np.array([_holds(modes[-1], end) for end in ends[waiting]])
        if there.sum() < 3:
            return []
        waiting = waiting[~there]
    return sorted(modes, key=lambda mode: -mode.log_mass)


def sketch(target: Target, mode: Mode, rng: np.random.Generator) -> Points | None:
    """Draw points that roughly follow the density around a peak, if it is near Gaussian."""
    z = rng.standard_normal((_SKETCH, target.dim))
    points = target.evaluate((mode.x + z @ mode.factor.T)[None])[0]
    weights = normalise(points.density + np.square(z).sum(-1) / 2)
    if effective_size(weights) < 8:
        return None
    # Flatter weights move the sketch part of the way to the posterior, and keep its full rank.
    while effective_size(weights) < _SKETCH / 3 and weights.min() > 0:
        weights = weights**0.7
    return points[resample(weights, _SKETCH // 2, rng)]


def _holds(mode: Mode, x: np.ndarray) -> bool:
    return bool(mode.squares(x) < 4)
