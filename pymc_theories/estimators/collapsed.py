"""A hierarchy seen through its few hyperparameters.

Given those, the many other coordinates are often nearly Gaussian, with a banded precision: group
effects, random walks, basis weights. Newton's method finds that Gaussian for each value of the
hyperparameters, so no funnel between the two remains, in a centred model or in any other. The
Gaussian is only a proposal: draws from it are weighted by the true density, without bias.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import banded, piecewise
from pymc_theories.estimators.base import Points, Streams, Target, quartile_spread, usable
from pymc_theories.estimators.wide import Wide

_BLOCK = 2**18
_NEWTON_STEPS = 30
_MOST_SCATTER = 0.5
"""Log weights that scatter more than this repay tracing each coordinate's density."""


@dataclass(frozen=True)
class Peaks:
    """The Gaussian of the inner coordinates at each of some values of the outer ones."""

    x: np.ndarray
    """Full points, with the inner coordinates at the peak."""
    factors: np.ndarray
    height: np.ndarray
    """The log density at the peak, or -inf where none was found."""

    @property
    def log_volume(self) -> np.ndarray:
        """The log of each Gaussian's integral, were its height one."""
        return np.log(np.sqrt(2 * np.pi) / self.factors[..., 0]).sum(-1)


@dataclass(frozen=True)
class Collapsed:
    """One unit's density over its `outer` coordinates, with the `inner` ones integrated out.

    Without `rng` that is by Laplace's approximation, which serves to search. With it, each
    evaluation is an unbiased estimate, and its point carries the target's coordinates at its end.
    """

    target: Target
    outer: np.ndarray
    inner: np.ndarray
    """In the order that makes their precision banded."""
    band: int
    base: Wide
    start: np.ndarray
    reach: np.ndarray
    """A distance within which each inner coordinate's prior changes little."""
    rng: np.random.Generator | None = None
    by_knots: bool = False
    """Whether each inner coordinate is drawn from its own density, traced at some knots."""
    copies: int = 1

    @classmethod
    def of(cls, target: Target, outer: np.ndarray, rng: np.random.Generator) -> Self:
        """Split a target that has a gradient."""
        x = target.draw([rng], 256)
        centre, scale = quartile_spread(x)
        inner, reach = np.setdiff1d(np.arange(target.dim), outer), np.minimum(scale[0, 0], 1.0)
        probes = centre[0] + 0.3 * reach * rng.standard_normal((2, target.dim))
        order, band = banded.narrowest(_links(target, probes, inner, reach / 100))
        base = Wide(centre[..., outer], scale[..., outer], np.ones((1, 1, len(outer))))
        inner = inner[order]
        return cls(target, outer, inner, band, base, centre[0, 0, inner], reach[inner])

    @property
    def dim(self) -> int:
        """The number of outer coordinates."""
        return len(self.outer)

    @property
    def probes(self) -> int:
        """The number of gradients that one Hessian costs."""
        return min(2 * self.band + 1, len(self.inner))

    @property
    def levels(self) -> np.ndarray:
        """No coordinate is discrete."""
        return np.empty((0, 2), int)

    @property
    def spent(self) -> np.ndarray:
        """How many evaluations the target has had."""
        return np.repeat(self.target.spent, self.copies)

    def __len__(self) -> int:
        return self.copies

    def take(self, units: Any) -> Self:
        """Repeat the one unit."""
        return replace(self, copies=len(units))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from a distribution somewhat wider than the prior."""
        return self.base.draw(rngs, size)

    def gradient(self, x: np.ndarray, power: float = 1.0) -> None:
        """Have none."""

    def initial(self) -> np.ndarray:
        """Give the outer coordinates of the model's starting points."""
        return np.repeat(self.target.initial()[..., self.outer], self.copies, 0)

    def evaluate(self, x: np.ndarray) -> Points:
        """Integrate the inner coordinates out at each point."""
        flat = x.reshape(-1, self.dim)
        depth = len(piecewise.KNOTS) // 4 if self.by_knots else self.band + 1
        blocks = -(-len(flat) * len(self.inner) * depth // _BLOCK)
        points = Points.join(
            [self._integrate(y) for y in np.array_split(flat, min(blocks, len(flat)))]
        )
        return points[np.arange(len(flat)).reshape(x.shape[:2])]

    def _integrate(self, outer: np.ndarray) -> Points:
        peaks, base = self.peaks(outer), self.base.log_density(outer[None])[0]
        if self.rng is None:
            density = usable(peaks.height + peaks.log_volume)
            return Points(outer, base, density, density - base)
        # A draw and its mirror image, between which the density's skew cancels.
        offsets, log_chance = (self._traced if self.by_knots else self._gaussian)(peaks, self.rng)
        pair = np.stack([peaks.x] * 2)
        pair[..., self.inner] += offsets
        found = self.target.take([0, 0]).evaluate(pair)
        log_weights = usable(found.density - log_chance)
        side = (log_weights + self.rng.gumbel(size=log_weights.shape)).argmax(0)
        chosen, density = found[side, np.arange(len(outer))], np.logaddexp(*log_weights) - np.log(2)
        return Points(np.hstack([outer, chosen.x]), base, density, chosen.likelihood)

    def _gaussian(self, peaks: Peaks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal(peaks.factors.shape[:2])
        offset = banded.solve(peaks.factors, noise, transposed=True)
        return np.stack([offset, -offset]), -np.square(noise).sum(-1) / 2 - peaks.log_volume

    def _traced(self, peaks: Peaks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """With no band, one gradient gives the slope of every coordinate's own density."""
        width, x = 1 / peaks.factors[..., 0], peaks.x.copy()
        slopes = np.empty((len(piecewise.KNOTS), *width.shape))
        for slope, knot in zip(slopes, piecewise.KNOTS, strict=True):
            x[:, self.inner] = peaks.x[:, self.inner] + knot * width
            slope[:] = self._gradient(x)[1] * width
        uniforms = rng.random(width.shape)
        steps, log_chances = piecewise.draw(slopes, np.stack([uniforms, 1 - uniforms]))
        return steps * width, (log_chances - np.log(width)).sum(-1)

    def weighted(self, outer: np.ndarray, rng: np.random.Generator) -> Self:
        """Make the evaluations unbiased, in the way that suits these typical points."""
        gaussian = replace(self, rng=rng)
        scatter = np.std(gaussian.evaluate(np.stack([outer] * 8)).density, 0).max()
        return replace(gaussian, by_knots=not self.band and not scatter < _MOST_SCATTER)

    def peaks(self, outer: np.ndarray, start: np.ndarray | None = None) -> Peaks:
        """Climb the inner coordinates by Newton's method."""
        x = np.empty((len(outer), self.target.dim))
        x[:, self.outer], x[:, self.inner] = outer, self.start if start is None else start
        value, slope = self._gradient(x)
        factors = np.zeros((len(x), len(self.inner), self.band + 1))
        factors[..., 0] = 1.0
        height, live = np.full(len(x), -np.inf), np.flatnonzero(np.isfinite(value))
        for _ in range(_NEWTON_STEPS):
            if not len(live):
                break
            fresh, sound = banded.cholesky(self._precision(x[live], slope[live]))
            whitened = banded.solve(fresh, slope[live])
            direction = banded.solve(fresh, whitened, transposed=True)
            factors[live], rose = fresh, self._advance(x, value, slope, live, direction)
            # Stop once the step was short, or left no slope, as it does on a Gaussian.
            left = np.square(banded.solve(fresh, slope[live])).sum(-1)
            done = sound & ((np.square(whitened).sum(-1) < 1) | (left < 1e-4))
            height[live[done]] = value[live[done]]
            live = live[rose & ~done]
        return Peaks(x, factors, height)

    def _advance(
        self,
        x: np.ndarray,
        value: np.ndarray,
        slope: np.ndarray,
        rows: np.ndarray,
        direction: np.ndarray,
    ) -> np.ndarray:
        """Step some rows uphill in place, shortening steps that fail. Tell which rows moved."""
        waiting = np.ones(len(rows), bool)
        for length in 4.0 ** -np.arange(6):
            some = rows[waiting]
            trial = x[some]
            step = direction[waiting]
            # Unlinked coordinates are held back singly, so one in a flat tail stalls no other.
            limit = 8 * length * self.reach if length < 1 else np.inf
            trial[:, self.inner] += length * step if self.band else step.clip(-limit, limit)
            new_value, new_slope = self._gradient(trial)
            up = new_value >= value[some]
            x[some[up]], value[some[up]], slope[some[up]] = trial[up], new_value[up], new_slope[up]
            waiting[waiting] = ~up
            if not waiting.any():
                break
        return ~waiting

    def _gradient(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = _gradient(self.target, x)
        slope = slope[:, self.inner]
        return np.where(np.isfinite(slope).all(-1), value, -np.inf), slope

    def _precision(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Difference the gradient, at once along all coordinates whose bands do not meet."""
        size, stride = len(self.inner), 2 * self.band + 1
        stack = np.zeros((len(x), size, self.band + 1))
        for first in range(self.probes):
            nudged, step = x.copy(), 1e-4 * self.reach[first::stride]
            nudged[:, self.inner[first::stride]] += step
            change = slope - self._gradient(nudged)[1]
            for k in range(self.band + 1):
                entries = change[:, first + k :: stride]
                stack[:, first : size - k : stride, k] = entries / step[: entries.shape[1]]
        return stack

    def unexplored(self, outer: np.ndarray) -> float:
        """Find the share of these points at which no peak was found, though there is density."""
        lost = outer[np.isneginf(self.peaks(outer).height)]
        x = np.empty((1, len(lost), self.target.dim))
        x[..., self.outer], alive = lost, np.zeros(len(lost), bool)
        # A wall that no start gets past is one that stands in the outer coordinates.
        for shift in (0, -1, 1, -4, 4) if len(lost) else ():
            x[..., self.inner] = self.start + shift * self.reach
            alive |= np.isfinite(self.target.evaluate(x).density[0])
        return float(alive.sum() / len(outer))

    def has_one_peak(self, outer: np.ndarray, rng: np.random.Generator) -> bool:
        """Tell whether searches from across the prior end where the usual one does."""
        usual = self.peaks(outer)
        x = self.target.draw([rng], len(outer))[0][:, self.inner]
        centre, scale = quartile_spread(x)
        other = self.peaks(outer, centre + np.nan_to_num(x - centre).clip(-2 * scale, 2 * scale))
        found = np.isfinite(other.height)
        distance = np.abs(other.x - usual.x)[:, self.inner] * usual.factors[..., 0]
        apart = (distance.max(-1) > 1) | (np.abs(other.height - usual.height) > 1)
        return bool(found.mean() > 0.25 and not (found & apart).any())


def _gradient(target: Target, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    result = target.gradient(x[None])
    assert result is not None
    return result[0][0], result[1][0]


def _links(target: Target, probes: np.ndarray, inner: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Find the pairs of inner coordinates of which one changes the other's slope."""
    links = np.eye(len(inner), dtype=bool)
    for probe in probes:
        for rows in np.array_split(np.arange(len(inner)), -(-len(inner) * target.dim // _BLOCK)):
            x = np.tile(probe, (len(rows) + 1, 1))
            x[np.arange(len(rows)), inner[rows]] += step[inner[rows]]
            slopes = _gradient(target, x)[1][:, inner]
            change = np.abs(slopes[:-1] - slopes[-1])
            links[rows] |= change > 1e-8 * change.max(-1, keepdims=True)
    return links | links.T
