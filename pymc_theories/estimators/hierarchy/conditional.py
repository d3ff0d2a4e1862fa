"""A hierarchy seen through its hyperparameters, with the rest integrated by Laplace's method.

Given the few *outer* coordinates t, the many *inner* ones u are often nearly Gaussian with a sparse
precision H: group effects, random walks, basis weights. Newton's method finds their mode m at each
outer point, and ``p(t) = p(t, m) |H / 2 pi|^(-1/2)``, as in INLA (Rue, Martino & Chopin 2009) and
TMB (Kristensen et al. 2016). No funnel between the two remains, in a centred model or in any other.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.base import (
    GRADIENT_COST,
    Cost,
    NoEstimateError,
    Points,
    Reason,
    Streams,
    Target,
    quartile_spread,
    usable,
)
from pymc_theories.estimators.hierarchy.sparse import Entries, Factors, Pattern, diagonal
from pymc_theories.estimators.proposals.piecewise import KNOTS, Piecewise
from pymc_theories.estimators.proposals.sinh_normal import SinhNormal
from pymc_theories.estimators.search.multistart import moderate_points
from pymc_theories.estimators.wrapped import Wrapped

BLOCK = 2**19
"""The coordinates that are held at once."""
_NEWTON_STEPS = 50
_STEP_LENGTHS = 4.0 ** -np.arange(8)
_TRUST_RADIUS = 8.0
"""How far a first step may move a coordinate whose curvature does not hold it back."""
_DIFFERENCE_STEP = 1e-5
"""A Hessian's difference step, in deviations. It balances rounding against the third derivative."""
_OPTIMISER_PRECISION, _PROPOSAL_PRECISION = 0.01, 4.0
"""Newton's method ends after a step whose squared length, in deviations, is under one of these.

An optimiser needs a smooth function. A proposal need only be near.
"""
_OFFSETS = 0.1 ** np.arange(1, 9)
"""The pattern is read at the furthest of these from the start at which the density is moderate."""
_NEAR = 100.0
"""A Gaussian's step loses no digits if it is within this squared length for each coordinate."""
_FAR = 20.0
"""This many nats below the best, a point has no mass to speak of."""
_MOST_REMAINING_GAIN = 1e6
"""A search that is still this many nats short of its peak after a few steps is given up."""
_COSTLY_HESSIAN = 3e-4
"""The nominal seconds from which a Hessian is worth replacing by a rescaled one."""
_REMEMBERED = 512
_ELEMENT = 2e-8
"""The nominal seconds for each number that passes through a factor."""


@dataclass(frozen=True)
class Gaussians:
    """The Gaussian of the inner coordinates at each of some outer points."""

    mean: np.ndarray
    factors: Factors
    logp: np.ndarray
    converged: np.ndarray
    widths: np.ndarray
    """Each coordinate's deviation given the others, up to its reach."""


@dataclass
class _Solved:
    """The latest outer points, with their peaks and widths, for Newton's method to start nearby."""

    outer: np.ndarray
    inner: np.ndarray
    widths: np.ndarray
    best: float = -np.inf

    def add(self, *rows: np.ndarray) -> None:
        pairs = zip((self.outer, self.inner, self.widths), rows, strict=True)
        kept = min(_REMEMBERED, BLOCK // 4 // self.inner.shape[1] + 1)
        self.outer, self.inner, self.widths = (np.vstack(x)[-kept:] for x in pairs)

    def nearest(self, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = quartile_spread(self.outer)[1].clip(1e-3, 1)
        known, asked = ((x - self.outer[-1]) / scale for x in (self.outer, outer))
        rows = (np.square(known).sum(-1) - 2 * asked @ known.T).argmin(-1)
        return self.inner[rows], self.widths[rows]


@dataclass(frozen=True)
class _Reference:
    """One peak's Hessian, from which those at other outer points follow by scaling.

    That holds where the outer coordinates only scale standard normal effects, as in a generalised
    linear mixed model. At `origin` those effects are zero, so their slopes show their scales.
    """

    origin: np.ndarray
    slopes: np.ndarray
    peak: np.ndarray
    entries: Entries


@dataclass(frozen=True)
class Conditional(Wrapped):
    """One unit's density over its outer coordinates.

    Attributes
    ----------
    target
        The whole density. Each of its units is evaluated at one outer point.
    start, reach
        A moderate value of each inner coordinate, and a step that its prior hardly feels.
    is_gaussian
        Whether the inner coordinates are Gaussian, so that Laplace's method is exact.
    is_traced
        Whether they are independent, and each one's whole density is traced from its peak outwards.
    """

    outer: np.ndarray
    inner: np.ndarray
    pattern: Pattern
    base: SinhNormal
    start: np.ndarray
    reach: np.ndarray
    is_gaussian: bool
    solved: _Solved
    reference: _Reference | None = None
    is_traced: bool = False
    copies: int = 1

    @classmethod
    def of(cls, whole: Target, held: Target, outer: np.ndarray, rng: np.random.Generator) -> Self:
        """Read the Hessian's pattern. `held` is the same density, for points that share `outer`."""
        inner, (x, reach) = (
            np.setdiff1d(np.arange(whole.dim), outer),
            moderate_points(whole, rng, 16),
        )
        start = x[whole.evaluate(x[None]).density[0].argmax()]
        probes = start + reach * _OFFSETS[:, None] * rng.standard_normal(whole.dim)
        found = held.take([0] * len(probes)).gradient(probes[:, None])
        if found is None or not np.isfinite(logps := (found[0] + 0 * found[1].sum(-1))[:, 0]).any():
            raise NoEstimateError("The density has no gradient.", Reason.NO_GRADIENT)
        furthest = np.argmax(logps > np.nanmax(logps) - abs(np.nanmax(logps)) - whole.dim)
        probe, widths = probes[furthest], _OFFSETS[furthest] * reach
        pattern = Pattern.of(_links(held, probe, inner, widths))
        inner, (centre, scale) = inner[pattern.order], quartile_spread(whole.draw([rng], 256))
        base = SinhNormal(centre[..., outer], scale[..., outer], np.ones((1, 1, len(outer))))
        solved = _Solved(start[None, outer], start[None, inner], widths[None, inner])
        self = cls(held, outer, inner, pattern, base, start[inner], reach[inner], False, solved)
        # A Gaussian's slopes are straight along any line, however long.
        line = np.array([[0.0], [-3.0], [3.0], [-30.0], [30.0]]) * rng.standard_normal(len(inner))
        slopes = self.slopes(probe[None, outer], (probe[inner] + self.reach * line)[None])[1][0]
        bends = slopes[1::2] + slopes[2::2] - 2 * slopes[0]
        is_gaussian = bool((abs(bends) <= 1e-9 * abs(slopes).max(0)).all())
        self = replace(self, is_gaussian=is_gaussian and np.isfinite(slopes).all())
        return self.frozen(start[outer], rng)

    @property
    def dim(self) -> int:
        """The number of outer coordinates."""
        return len(self.outer)

    @property
    def cost(self) -> Cost:
        """What Newton's method takes for one outer point."""
        one, probes = self.target.cost * GRADIENT_COST, len(self.pattern.probes)
        gradients = 1 if self.reference else probes
        numbers = _ELEMENT * (self.pattern.entries + gradients * len(self.inner))
        numbers += 3 * getattr(self.target, "held_seconds", 0.0)
        step = Cost(one.point * (gradients + 2) + numbers, 3 * one.call)
        tracing = self.is_traced * len(KNOTS) * (one.point + 2 * _ELEMENT * len(self.inner))
        step *= 1 if self.is_gaussian else 2
        return Cost(step.point + tracing, step.call)

    def frozen(self, outer: np.ndarray, rng: np.random.Generator) -> Self:
        """Rescale one outer point's Hessian from now on, if that is cheaper and passes a check."""
        exact = replace(self, reference=None)
        is_costly = len(self.pattern.probes) > 4 and exact.cost.point > _COSTLY_HESSIAN
        if (
            not self.dim
            or not is_costly
            or not (peak := exact.gaussians(outer[None], 1e-6)).converged
        ):
            return exact
        pair, origin = np.stack([outer, outer + rng.normal(0, 0.5, self.dim)]), 0 * self.start
        slopes = self.slopes(pair, np.tile(origin, (2, 1, 1)), False)[1][:, 0]
        # The other coordinates move off zero, where balanced data would leave an effect no slope.
        is_fixed = (slopes[0] != 0) & np.isclose(slopes[0], slopes[1], 1e-9, 0)
        widths = self.solved.nearest(outer[None])[1]
        origin = is_fixed * (peak.mean[0] + widths[0] * rng.standard_normal(len(origin)))
        slopes = self.slopes(pair, np.tile(origin, (2, 1, 1)), False)[1][:, 0]
        scales = np.nan_to_num(slopes / slopes[0], nan=1.0)
        x = peak.mean / scales
        entries = self._curvature(pair, x, self.slopes(pair, x[:, None])[1][:, 0], widths / scales)
        reference = _Reference(origin, slopes[0], peak.mean[0], [part[:1] for part in entries])
        pairs = zip(entries, self.pattern.rescaled(reference.entries, scales), strict=True)
        is_same = all(np.allclose(*parts, 1e-3, 1e-4) for parts in pairs)
        return replace(self, reference=reference) if is_same else exact

    def __len__(self) -> int:
        return self.copies

    def take(self, units: Any) -> Self:
        """Repeat the one unit."""
        return replace(self, copies=len(units))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from a distribution somewhat wider than the prior."""
        return self.base.draw(rngs, size)

    def initial(self) -> np.ndarray:
        """Give the outer coordinates of the model's starting points."""
        return np.repeat(self.target.initial()[..., self.outer], self.copies, 0)

    def evaluate(self, x: np.ndarray) -> Points:
        """Integrate the inner coordinates out at each point."""
        flat, found = x.reshape(-1, self.dim), []
        for some in self.blocks(flat):
            peaks = self.gaussians(some, _OPTIMISER_PRECISION)
            volume = peaks.factors.log_volume
            if self.is_traced:
                volume += (self.traced(some, peaks).log_mass - np.log(2 * np.pi) / 2).sum(-1)
            found.append(np.where(peaks.converged, peaks.logp + volume, -np.inf))
        density = usable(np.concatenate(found)).reshape(x.shape[:2])
        base = self.base.log_density(flat[None]).reshape(density.shape)
        return Points(x, base, density, density - base)

    def traced(self, outer: np.ndarray, peaks: Gaussians) -> Piecewise:
        """Trace the density of every whitened coordinate. One gradient gives all their slopes."""
        z = np.broadcast_to(KNOTS[:, None], (len(peaks.mean), len(KNOTS), len(self.inner)))
        slopes = self.slopes(outer[: len(z)], peaks.mean[:, None] + peaks.factors.colour(z), False)[
            1
        ]
        return Piecewise.of(peaks.factors.whiten(slopes).swapaxes(0, 1))

    def blocks(self, outer: np.ndarray, draws: int = 1) -> list[np.ndarray]:
        """Split outer points into blocks that fit in memory, each with so many inner draws."""
        draws = max(draws, self.is_traced * len(KNOTS))
        width = max(self.pattern.entries, max(draws, len(self.pattern.probes)) * len(self.inner))
        return np.array_split(outer, min(len(outer) * width // BLOCK + 1, len(outer)))

    def points(self, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """Join outer points, and several inner ones for each, into the target's."""
        x = np.empty((*inner.shape[:2], self.target.dim))
        x[..., self.outer], x[..., self.inner] = outer[:, None], inner
        return x

    def slopes(
        self, outer: np.ndarray, inner: np.ndarray, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the target and its slopes along the inner coordinates."""
        units = self.target.take(np.zeros(len(outer), int))
        logps, slopes = units.gradient(self.points(outer, inner), value=value)  # type: ignore[misc]
        return logps, slopes.take(self.inner, -1)

    def gaussians(
        self,
        outer: np.ndarray,
        precision: float = _PROPOSAL_PRECISION,
        start: np.ndarray | None = None,
    ) -> Gaussians:
        """Find the inner coordinates' mode and Hessian at each outer point, by Newton's method.

        Each step is held to a trust region, and shortened until the density rises.
        """
        rows, (near, widths) = np.arange(len(outer)), self.solved.nearest(outer)
        factors, converged = self.pattern.identity(len(outer)), np.zeros(len(outer), bool)
        guesses, fixed = [near] if self.is_gaussian else [near, 0 * near + self.start], None
        if start is not None:
            guesses = [start]
        elif (known := self.reference) is not None:
            slopes = self.slopes(outer, np.tile(known.origin, (len(outer), 1, 1)), False)[1][:, 0]
            scales = np.nan_to_num(slopes / known.slopes, nan=1.0)
            factors, fixed = self.pattern.factors(self.pattern.rescaled(known.entries, scales))
            guesses = [known.peak / scales]
        values, slopes = self._usable(outer, np.stack(guesses, 1))
        x, value, slope = (
            y[rows, values.argmax(1)] for y in (np.stack(guesses, 1), values, slopes)
        )
        live = np.flatnonzero(np.isfinite(value))
        trust = np.tile(self.reach * (np.inf if self.is_gaussian else _TRUST_RADIUS), (len(x), 1))
        for count in range(_NEWTON_STEPS if fixed is None else _NEWTON_STEPS // 4):
            if not len(live):
                break
            if fixed is None:
                entries = self._curvature(outer[live], x[live], slope[live], widths[live])
                curvature = diagonal(entries)
                widths[live] = np.fmin(abs(curvature) ** -0.5, self.reach) + 1e-150
                # In a tail that is nearly straight, a step must be held to a trusted length.
                lack = np.maximum(abs(slope[live]) / trust[live] - abs(curvature), 0)
                factors[live], sound = self.pattern.factors(entries, lack)
                sound &= ~lack.any(-1)
            fresh, sound = factors[live], sound if fixed is None else fixed[live]
            step = fresh.whiten(slope[live, None])
            length = np.square(step).sum((1, 2))
            if self.is_gaussian and not count and length.max() < _NEAR * len(self.inner):
                x[live] += fresh.colour(step)[:, 0]
                value[live], converged[live] = value[live] + length / 2, sound
                break
            moved = self._advance(outer, x, value, slope, live, fresh.colour(step)[:, 0])
            trust[live] *= np.where(moved == 1, 2, np.maximum(2 * moved, 0.25))[:, None]
            rest = fresh.whiten(slope[live, None])
            left = np.square(rest).sum((1, 2))
            # A point far below the best that is known need not be solved as precisely.
            gap = (self.solved.best - value[live] - fresh.log_volume - left) * (start is None)
            wanted = np.fmax(precision, (gap - _FAR) / _FAR)
            if self.is_gaussian or fixed is not None:
                done = sound & (left < wanted / 100)
            else:
                # The optimiser's own differences are so small that they need a second Hessian.
                is_near = (np.maximum(length, left) < wanted) & (
                    count > 0 or precision > _OPTIMISER_PRECISION
                )
                done = (sound | (gap > _FAR)) & (is_near | (length < 1e-12))
            if done.any():
                x[live[done]] += fresh[done].colour(rest[done])[:, 0]
                value[live[done]] += left[done] / 2
                converged[live[done]] = True
            live = live[(moved > 0) & ~done & ((left < _MOST_REMAINING_GAIN) | (count < 4))]
        if start is None:
            self.solved.add(outer[converged], x[converged], widths[converged])
            logps = (value + factors.log_volume)[converged]
            self.solved.best = np.max(logps, initial=self.solved.best)
        return Gaussians(x, factors, value, converged, widths)

    def _curvature(
        self, outer: np.ndarray, x: np.ndarray, slope: np.ndarray, widths: np.ndarray
    ) -> Entries:
        """Difference the gradient. A Gaussian's is straight, so it takes long steps."""
        step = (
            0 * widths + self.reach
            if self.is_gaussian
            else _DIFFERENCE_STEP * widths + 1e-10 * abs(x)
        )
        shifted = self.slopes(outer, x[:, None] + self.pattern.probes * step[:, None], False)[1]
        return self.pattern.entries_of(slope[:, None] - shifted, step)

    def _usable(self, outer: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self.slopes(outer, inner)
        return np.where(np.isfinite(slopes).all(-1), values, -np.inf), slopes

    def _advance(
        self,
        outer: np.ndarray,
        x: np.ndarray,
        value: np.ndarray,
        slope: np.ndarray,
        rows: np.ndarray,
        direction: np.ndarray,
    ) -> np.ndarray:
        """Step some rows uphill in place. Give the share of each step that was taken."""
        taken = np.zeros(len(rows))
        for length in _STEP_LENGTHS:
            if not len(waiting := np.flatnonzero(taken == 0)):
                break
            some = rows[waiting]
            trial = x[some] + length * direction[waiting]
            new_value, new_slope = self._usable(outer[some], trial[:, None])
            up = new_value[:, 0] >= value[some] - 1e-12 * abs(value[some])
            x[some[up]], taken[waiting[up]] = trial[up], length
            value[some[up]], slope[some[up]] = new_value[up, 0], new_slope[up, 0]
        return taken


def _links(target: Target, probe: np.ndarray, inner: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Find the pairs of inner coordinates of which one changes the other's slope."""
    links = np.eye(len(inner), dtype=bool)
    for rows in np.array_split(np.arange(len(inner)), len(inner) * target.dim // BLOCK + 1):
        x = np.tile(probe, (len(rows) + 1, 1))
        x[np.arange(len(rows)), inner[rows]] += step[inner[rows]]
        slopes = target.gradient(x[None], value=False)[1][0].take(inner, -1)  # type: ignore[index]
        change = abs(slopes[:-1] - slopes[-1])
        links[rows] |= change > 1e-12 * (change.max(-1, keepdims=True) + abs(slopes[-1]))
    return links | links.T
