"""A mixture of multivariate Student t distributions, fitted to weighted points, to propose from.

The components start from k-means++ seeds (Arthur & Vassilvitskii 2007), and are fitted as Gaussians
by weighted EM (Dempster, Laird & Rubin 1977). They then get a t's tails, to bound the weights.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import Streams, effective_size, log_mean_exp
from pymc_theories.estimators.proposals.power_transform import PowerTransform

_OVERALL_SHARE = 1 / 16
_EM_STEPS = 8
_NO_LEVELS = np.empty((0, 2), int)
_RADIUS_KNOTS, _RADIUS_REACH = 2**11, 23.0


@dataclass(frozen=True)
class Mixture:
    """Mixtures of multivariate Student t distributions, one for each unit.

    They live in the coordinates that `powers` make. The first component spans the whole sample,
    and covers the gaps between the others.

    The last coordinates may have few whole values. Within a component these are independent,
    with a chance for each value, and uniform between the half-integers.
    """

    powers: PowerTransform
    shares: np.ndarray  # (units, components)
    means: np.ndarray  # (units, components, dim)
    factors: np.ndarray  # (units, components, dim, dim): Cholesky factors of the scales
    inverses: np.ndarray
    lowest: np.ndarray  # (units, 1, discrete coordinates)
    chances: np.ndarray  # (units, components, discrete coordinates, values)

    def __getitem__(self, units: Any) -> Mixture:
        return Mixture(*(array[units] for array in vars(self).values()))

    @classmethod
    def at(cls, x: np.ndarray, factor: np.ndarray, levels: np.ndarray = _NO_LEVELS) -> Mixture:
        """Make one unit's single component from a mode and its covariance's Cholesky factor."""
        dim, count = len(x) - len(levels), np.ptp(levels, axis=1).max(initial=0) + 1
        zero, factors = np.zeros((1, 1, dim)), factor[None, None, :dim, :dim]
        lowest = levels[None, None, :, 0]
        chances = (_indicators(x[None, None, dim:], lowest, count) + 1 / count) / 2
        one = np.ones((1, 1))
        return cls(
            PowerTransform.shift(zero + x[:dim]),
            one,
            zero,
            factors,
            _invert(factors),
            lowest,
            chances,
        )

    @property
    def dim(self) -> int:
        """The number of continuous coordinates."""
        return self.means.shape[-1]

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Map points to where the first component is standard."""
        u = self.powers.forward(x[..., : self.dim])[0]
        z = (u - self.means[:, :1]) @ self.inverses[:, 0].mT
        return np.concatenate([z, 2 * np.round(x[..., self.dim :])], -1) if self.lowest.size else z

    def sample(self, uniforms: np.ndarray) -> np.ndarray:
        """Map points of the unit cube, which has two more coordinates than a draw, to draws."""
        z = special.ndtri(uniforms[..., 2 : 2 + self.dim])
        length = np.sqrt(np.einsum("...i,...i", z, z))
        z *= (_radius(uniforms[..., 0], self.dim) / length)[..., None]
        u = self.means[:, :1] + z @ self.factors[:, 0].mT
        chosen = np.zeros(z.shape[:2], int)
        for unit, shares in enumerate(self.shares if self.shares.shape[1] > 1 else ()):
            edges = np.cumsum(shares)
            chosen[unit] = np.searchsorted(edges, uniforms[unit, :, 1] * edges[-1])
            for k in range(1, len(shares)):
                mine = np.flatnonzero(chosen[unit] == k)
                u[unit, mine] = self.means[unit, k] + z[unit, mine] @ self.factors[unit, k].T
        x = self.powers.backward(u)
        if not self.lowest.size:
            return x
        chances = self.chances[np.arange(len(z))[:, None], chosen]
        below = np.cumsum(chances, -1) - chances
        # Each value's cell is crossed as the uniform number crosses its share of the chances.
        crossed = ((uniforms[..., 2 + self.dim :, None] - below) / chances).clip(0, 1).sum(-1)
        return np.concatenate([x, self.lowest - 0.5 + crossed], -1)

    def sobol_sample(self, rng: np.random.Generator, net: int) -> np.ndarray:
        """Draw one unit's replicates in turn, each at `net` scrambled Sobol points."""
        axes = self.dim + self.lowest.shape[-1] + 2
        return self.sample(sobol.uniforms(rng, net, axes).reshape(1, -1, axes))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the log density at points shaped ``(units, points, coordinates)``."""
        dim, df = self.dim, _degrees_of_freedom(self.dim)
        x, whole = x[..., :dim], x[..., dim:]
        u, log_slopes = self.powers.forward(x)
        terms = -(df + dim) / 2 * np.log1p(_distances(u, self.means, self.inverses) / df)
        terms += (np.log(self.shares) + _log_det(self.inverses))[..., None]
        if self.lowest.size:
            terms += _log_chance(
                _indicators(whole, self.lowest, self.chances.shape[-1]), self.chances
            )
        count = terms.shape[1]
        total = terms[:, 0] if count == 1 else log_mean_exp(terms, 1) + np.log(count)
        constant = (
            math.lgamma((df + dim) / 2) - math.lgamma(df / 2) - dim / 2 * math.log(df * math.pi)
        )
        return total + log_slopes.sum(-1) + constant

    def with_components(
        self, modes: np.ndarray, factors: np.ndarray, shares: np.ndarray
    ) -> Mixture:
        """Give a single unit's mixture more components, which take `shares` of its draws."""
        dim, chances = self.dim, self.chances[:, [0] * len(shares)]
        # Each discrete coordinate mostly keeps the value that it has at the mode.
        at_mode = _indicators(modes[None, :, dim:], self.lowest, chances.shape[-1])
        chances = at_mode + (chances - at_mode) / (2 + 2 * chances.shape[2])
        modes, factors = modes[:, :dim], factors[:, :dim, :dim]
        means, log_slopes = self.powers.forward(modes[None])
        factors = factors * np.exp(log_slopes)[..., None]
        return replace(
            self,
            shares=np.hstack([self.shares * (1 - shares.sum()), shares[None]]),
            means=np.hstack([self.means, means]),
            factors=np.hstack([self.factors, factors]),
            inverses=np.hstack([self.inverses, _invert(factors)]),
            chances=np.hstack([self.chances, chances]),
        )


def fit(
    x: np.ndarray,
    weights: np.ndarray,
    components: int,
    rngs: Streams,
    levels: np.ndarray = _NO_LEVELS,
    skewed: bool = False,
) -> Mixture:
    """Fit up to `components` local components, and an overall one, to each unit's points.

    If `skewed`, each coordinate gets the powers that suit it, unless those bend a thin ridge.
    """
    weights = weights / weights.sum(-1, keepdims=True)
    best = np.take_along_axis(x, weights.argmax(-1)[:, None, None], 1)
    x = np.where(weights[..., None] > 0, x, best)  # Points without weight may not be finite.
    dim, lowest = x.shape[-1] - len(levels), np.tile(levels[:, 0], (len(x), 1, 1))
    indicators = _indicators(x[..., dim:], lowest, np.ptp(levels, axis=1).max(initial=0) + 1)
    powers = PowerTransform.for_heavy_tails(x[..., :dim], weights)
    if skewed:

        def likelihood(powers: PowerTransform) -> float:
            u, log_slopes = powers.forward(x[..., :dim])
            spread = _log_det(moments(u, weights[:, None], 0 * powers.centre)[2])
            return (weights * log_slopes.sum(-1)).sum() - spread.sum()

        powers = max(powers, powers.fitted(x[..., :dim], weights), key=likelihood)
    u = powers.forward(x[..., :dim])[0]
    shares, means, factors = moments(u, weights[:, None], 0 * powers.centre)
    chances = _chances(indicators, weights[:, None])
    overall = Mixture(powers, shares, means, factors, _invert(factors), lowest, chances)
    components = min(components, int(effective_size(weights).min() / (dim * (dim + 3) / 2 + 12)))
    if components < 2:
        return overall

    floor = 1e-14 * np.square(factors).sum(-1)
    labels = _seed_clusters(overall.whiten(x), weights, components, rngs)
    owned = (labels[:, None] == np.arange(components)[:, None]) * weights[:, None]
    for _ in range(_EM_STEPS):
        local = moments(u, owned, floor)
        inverses, local_chances = _invert(local[2]), _chances(indicators, owned)
        scores = (np.log(local[0]) + _log_det(inverses))[..., None] - _distances(
            u, local[1], inverses
        ) / 2
        if len(levels):
            scores += _log_chance(indicators, local_chances)
        owned = np.exp(scores - scores.max(1, keepdims=True))
        owned *= weights[:, None] / owned.sum(1, keepdims=True)
    return replace(
        overall,
        shares=np.hstack([shares * _OVERALL_SHARE, local[0] * (1 - _OVERALL_SHARE)]),
        means=np.hstack([means, local[1]]),
        factors=np.hstack([factors, local[2]]),
        inverses=np.hstack([overall.inverses, inverses]),
        chances=np.hstack([chances, local_chances]),
    )


def _indicators(x: np.ndarray, lowest: np.ndarray, count: int) -> np.ndarray:
    return (np.floor(x + 0.5 - lowest)[..., None] == np.arange(count)).astype(float)


def _chances(indicators: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Count each value within each component, and leave a little chance for the unseen ones."""
    units, size, discrete, values = indicators.shape
    counts = (weights @ indicators.reshape(units, size, -1)).reshape(
        *weights.shape[:2], discrete, values
    )
    unseen = 0.5 / np.nan_to_num(effective_size(weights), nan=1) + 0.05 / max(discrete * values, 1)
    counts += (unseen * weights.sum(-1) + 1e-300)[..., None, None]
    return counts / counts.sum(-1, keepdims=True)


def _log_chance(indicators: np.ndarray, chances: np.ndarray) -> np.ndarray:
    flat = indicators.reshape(*indicators.shape[:2], -1)
    return np.log(chances).reshape(*chances.shape[:2], -1) @ flat.mT


def moments(
    u: np.ndarray, weights: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each component's share, mean and Cholesky factor from its weights on the points."""
    dim = u.shape[-1]
    shares = weights.sum(-1)
    weights = weights / np.maximum(shares, 1e-300)[..., None]
    means = weights @ u
    cov = np.empty((*means.shape, dim))
    for k in range(means.shape[1]):
        offsets = u - means[:, k, None]
        cov[:, k] = (offsets * weights[:, k, :, None]).mT @ offsets
    variance = np.diagonal(cov, axis1=-2, axis2=-1)
    scale = np.sqrt(np.clip(np.maximum(variance, floor), 1e-200, 1e200))
    # Few points give a flat covariance, so lean on its diagonal. Many must keep a thin ridge thin.
    support = np.nan_to_num(effective_size(weights))
    trust = (1 - 1e-12 - np.exp(-(support + 1) / (dim + 1)))[..., None, None]
    correlation = np.nan_to_num(cov / scale[..., None] / scale[..., None, :]).clip(-1, 1) * trust
    correlation[..., range(dim), range(dim)] = 1.0
    shares = np.where(support >= np.minimum(2.0, support.max(1, keepdims=True)), shares, 0.0)
    factors = scale[..., None] * np.linalg.cholesky(correlation)
    return shares / shares.sum(-1, keepdims=True), means, factors


def _seed_clusters(z: np.ndarray, weights: np.ndarray, count: int, rngs: Streams) -> np.ndarray:
    """Label each point with its nearest k-means++ seed."""
    labels, nearest = np.zeros(weights.shape, int), np.full(weights.shape, np.inf)
    chances = weights
    for k, picks in enumerate(np.array([rng.random(count) for rng in rngs]).T):
        edges = np.cumsum(chances, -1)
        seeds = (edges >= picks[:, None] * edges[:, -1:]).argmax(-1)
        distance = np.square(z - z[np.arange(len(z)), seeds][:, None]).sum(-1)
        labels[distance < nearest] = k
        nearest = np.minimum(nearest, distance)
        chances = weights * nearest
    return labels


def _distances(u: np.ndarray, means: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """Compute squared Mahalanobis distances, shaped ``(units, components, points)``."""
    result = np.empty((len(u), means.shape[1], u.shape[1]))
    for k in range(means.shape[1]):
        z = inverses[:, k] @ (u - means[:, k, None]).mT
        np.einsum("uin,uin->un", z, z, out=result[:, k])
    return result


def _invert(factors: np.ndarray) -> np.ndarray:
    # Rows are scaled first, since their sizes may differ by many orders of magnitude.
    scale = np.abs(factors).max(-1)
    return np.linalg.inv(factors / scale[..., None]) / scale[..., None, :]


def _log_det(triangular: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(triangular, axis1=-2, axis2=-1)).sum(-1)


def _degrees_of_freedom(dim: int) -> int:
    return 4 + dim // 4


def _radius(uniform: np.ndarray, dim: int) -> np.ndarray:
    """Find quantiles of a standard multivariate t's length, from a table that is good to 1e-5."""
    table = _log_radius_table(dim)
    place = (special.logit(uniform) + _RADIUS_REACH) * (_RADIUS_KNOTS / (2 * _RADIUS_REACH))
    place = place.clip(0, _RADIUS_KNOTS - 1e-9)
    knot = place.astype(int)
    return np.exp(table[knot] + (place - knot) * (table[knot + 1] - table[knot]))


@lru_cache
def _log_radius_table(dim: int) -> np.ndarray:
    df = _degrees_of_freedom(dim)
    logits = np.linspace(-_RADIUS_REACH, _RADIUS_REACH, _RADIUS_KNOTS + 1)
    # r² / (r² + df) is Beta(dim / 2, df / 2). Each half comes from its own tail, for precision.
    low = special.betaincinv(dim / 2, df / 2, special.expit(logits[logits <= 0]))
    high = special.betaincinv(df / 2, dim / 2, special.expit(-logits[logits > 0]))
    return (np.log(df) + np.concatenate([special.logit(low), -special.logit(high)])) / 2
