"""Maximise a sum of units' functions, each of some shared coordinates and some of its own.

The Hessian is a block arrowhead matrix. Newton's method solves for the shared coordinates by its
Schur complement, and then for each unit's own, in time linear in the units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from pymc_theories.estimators.base import quartile_spread
from pymc_theories.estimators.search.differences import damped_inverse, derivatives, stencil

_DIFFERENCE_STEP = 0.02
"""The difference step, in deviations. It is long, since the functions are themselves searches."""
_LENGTHS = np.array([0.0, 3.0, 1.0, 1 / 3, 1 / 12, 1 / 64])
"""The multiples of Newton's step that are tried together."""
_TRUST_RADIUS = 2.0
"""The longest first step, in deviations."""
_ITERATIONS = 60
"""A maximum at a spread of zero takes about twenty. A search that takes more has no end."""
_PRECISION = 1e-4
"""The search ends when a step promises fewer nats than this."""
_NOISE = 0.01
"""A step that promises no more than this may fail through rounding alone."""
_RETURNS, _LEAPS = np.array([0.25, 0.5, 0.75, 1.0]), np.array([-3.0, 3.0])
"""How far back to the start, and how many deviations away, a coordinate is moved as a check."""
_GENERATIONS = 40
"""The rounds of differential evolution for each shared coordinate."""


@dataclass(frozen=True)
class Separable:
    """The functions, and where they may be maximised.

    Attributes
    ----------
    logps
        From points shaped ``(units, points, dim)``, shared coordinates first, to their values.
    allowed
        Tells which rows of shared coordinates meet the hard constraints.
    shared
        The number of shared coordinates.
    """

    logps: Callable[[np.ndarray], np.ndarray]
    allowed: Callable[[np.ndarray], np.ndarray]
    shared: int

    def maximum(self, cloud: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """Optimise from among some allowed points. Give each unit's end, or None on failure."""
        centre, spread = quartile_spread(cloud)
        starts = np.hstack([centre, cloud[:, : len(_LENGTHS)]])
        x = start = starts[:, self._totals(starts, self.logps(starts)).argmax()]
        # Towards a spread of zero the curvature fades, and yet steps must stay moderate.
        widths, widest, trust = spread[:, 0], np.maximum(spread[:, 0], 1.0), _TRUST_RADIUS
        dim, split = x.shape[1], self.shared
        for _ in range(_ITERATIONS):
            found = self.logps(x[:, None] + _DIFFERENCE_STEP * stencil(dim) * widths[:, None])
            if not np.isfinite(found).all():
                return None
            slope, hessian = derivatives(found, dim, _DIFFERENCE_STEP)
            curvature = hessian.diagonal(0, 1, 2).copy()
            curvature[:, :split] = curvature[:, :split].sum(0)
            scale = np.minimum(abs(curvature) ** -0.5, widest / widths)
            widths, slope = widths * scale, slope * scale
            hessian = hessian * scale[:, None] * scale[..., None]
            common, own, promise = self._steps(x, widths, slope, hessian, trust, cloud, rng)
            x, gain, length = self._advanced(x, common * widths, own * widths)
            trust = max(trust * length, _TRUST_RADIUS / 4)
            if promise < _PRECISION or gain < _PRECISION / 10:
                x, further = self._probed(x, start, widths)
                if further < _PRECISION:
                    return x if promise < _NOISE else None
        return None

    def _totals(self, x: np.ndarray, logps: np.ndarray) -> np.ndarray:
        return np.where(self.allowed(x[0, :, : self.shared]), logps.sum(0), -np.inf)

    def _steps(
        self,
        x: np.ndarray,
        widths: np.ndarray,
        slope: np.ndarray,
        hessian: np.ndarray,
        trust: float,
        cloud: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Give the shared step with the own ones that follow it, the own alone, and their gain."""
        s, o = slice(self.shared), slice(self.shared, None)
        inverse = damped_inverse(hessian[:, o, o], slope[:, o], trust)
        own, follow = np.matvec(inverse, slope[:, o]), inverse @ hessian[:, o, s]
        pull = (slope[:, s] - np.matvec(hessian[:, s, o], own)).sum(0)
        schur = (hessian[:, s, s] - hessian[:, s, o] @ follow).sum(0)
        curvature = np.linalg.inv(damped_inverse(schur, pull, trust))

        def allowed(steps: np.ndarray) -> np.ndarray:
            return self.allowed(x[0, s] + steps * widths[0, s])

        def gain(steps: np.ndarray) -> np.ndarray:
            return np.vecdot(steps, pull - steps @ curvature / 2)

        step = np.linalg.solve(curvature, pull)
        if not allowed(step[None])[0]:
            steps = np.vstack([0 * step, (cloud[0, :, s] - x[0, s]) / widths[0, s]])
            step = _evolved(lambda y: np.where(allowed(y), gain(y), -np.inf), steps, rng)
        common, alone = np.zeros((2, *x.shape))
        common[:, s], common[:, o], alone[:, o] = step, -follow @ step, own
        return common, alone, float(gain(step) + (own * slope[:, o]).sum() / 2)

    def _advanced(
        self, x: np.ndarray, common: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """Search along the steps, each unit along its own. Give the gain, and the length taken."""
        lengths = np.array(list(product(_LENGTHS, _LENGTHS if own.any() else [0.0])))
        trials = x[:, None] + lengths @ np.stack([common, own], 1)
        trials = trials.reshape(len(x), len(_LENGTHS), -1, x.shape[1])
        found = self.logps(trials.reshape(len(x), -1, x.shape[1])).reshape(trials.shape[:-1])
        totals = self._totals(trials[:, :, 0], found.max(-1))
        best = totals.argmax()
        chosen = found[:, best].argmax(-1)
        longest = _LENGTHS[np.r_[best, chosen]].max()
        return trials[range(len(x)), best, chosen], totals[best] - found[:, 0, 0].sum(), longest

    def _probed(
        self, x: np.ndarray, start: np.ndarray, widths: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Move one coordinate at a time. A spread near zero is a plateau, with no slope to read."""
        moves = np.hstack(
            [_RETURNS[:, None] * (start - x)[:, None], _LEAPS[:, None] * widths[:, None]]
        )
        offsets = (np.eye(x.shape[1])[:, None] * moves[:, None]).reshape(len(x), -1, x.shape[1])
        trials = x[:, None] + np.pad(offsets, [(0, 0), (1, 0), (0, 0)])
        found, edge = self.logps(trials), 1 + self.shared * moves.shape[1]
        gains = found - found[:, :1]
        totals = self._totals(trials[:, :edge], gains[:, :edge])
        gains[:, 1:edge] = -np.inf
        if totals.max() > gains.max(1).sum():
            return trials[:, totals.argmax()], totals.max()
        return trials[range(len(x)), gains.argmax(1)], gains.max(1).sum()


def _evolved(
    logp: Callable[[np.ndarray], np.ndarray], x: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Maximise a cheap function by differential evolution (Storn & Price 1997).

    Unlike a gradient step, that slides along hard constraints.
    """
    values = logp(x)
    for _ in range(_GENERATIONS * (x.shape[1] + 2)):
        base, first, second = x[rng.integers(len(x), size=(3, len(x)))]
        trial = base + rng.random((len(x), 1)) * (first - second)
        found = logp(trial)
        x, values = np.where((found > values)[:, None], trial, x), np.maximum(found, values)
    return x[values.argmax()]
