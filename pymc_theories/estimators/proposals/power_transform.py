"""Power transforms that give skewed and heavy-tailed coordinates the tails of a normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.estimators.base import effective_size

_POWERS = np.array([0.02, 0.25, 0.5, 0.75, 1.0, 1.4, 2.0])
_SUBSET = 200
"""An evenly resampled subset of this size gives weighted quantiles from a short sort."""
_HEAVY_TAILED = 7.0
"""The central 96% over the central 50% is 3.0 for a normal, 4.6 for a Laplace, 16 for a Cauchy."""
_PENALTY = 2.0
"""The log likelihood that a power must gain, as in Akaike's criterion with a margin."""


@dataclass(frozen=True)
class PowerTransform:
    """``u = scale * ((1 + |t|)^power - 1) / power`` with the sign of ``t = (x - centre) / scale``.

    This is Yeo and Johnson's (2000) transform, with a power for each side. Each field is shaped
    ``(units, 1, dim)``.
    """

    centre: np.ndarray
    scale: np.ndarray
    below: np.ndarray
    above: np.ndarray

    @classmethod
    def shift(cls, centre: np.ndarray) -> PowerTransform:
        """Do no more than subtract a centre."""
        return cls(centre, *[np.ones_like(centre)] * 3)

    @classmethod
    def for_heavy_tails(cls, x: np.ndarray, weights: np.ndarray) -> PowerTransform:
        """Take the log of the tails that no Student's t would cover."""
        levels = (np.arange(_SUBSET) + 0.5) / _SUBSET
        pairs = zip(x, np.cumsum(weights, -1), strict=True)
        subset = np.sort([own[np.searchsorted(edges, levels)] for own, edges in pairs], axis=1)
        far_low, low, centre, high, far_high = np.moveaxis(
            subset[:, [4, 50, 100, 149, 195], None], 1, 0
        )
        heavy = (far_high - far_low > _HEAVY_TAILED * (high - low)) & (high > low)
        power = np.where(heavy, _POWERS[0], 1.0)
        return cls(centre, np.where(high > low, high - low, 1.0), power, power)

    def fitted(self, x: np.ndarray, weights: np.ndarray, repeats: float = 1.0) -> PowerTransform:
        """Choose the powers under which each coordinate by itself is likeliest to be normal."""
        t = (x - self.centre) / self.scale
        logs, sides = np.log1p(abs(t)), np.stack([t < 0, t > 0]) * weights[..., None]
        sums = []
        for power in _POWERS:
            u = np.expm1(power * logs) / power
            sums.append(
                [(sides * y).sum(-2) for y in (np.copysign(u, t), u * u, (power - 1) * logs)]
            )
        below, above = np.moveaxis(np.array(sums), 2, 0)
        mean, square, jacobian = np.moveaxis(below[:, None] + above, 2, 0)
        changes = np.add.outer(*[(_POWERS != 1) * 1.0] * 2)[..., None, None]
        score = jacobian - np.log(square - mean**2) / 2
        score -= _PENALTY * repeats * changes / effective_size(weights)[:, None]
        best = np.nan_to_num(score, nan=-np.inf).reshape(-1, *score.shape[2:]).argmax(0)
        chosen = (_POWERS[i][:, None] for i in np.divmod(best, len(_POWERS)))
        return PowerTransform(self.centre, self.scale, *chosen)

    def __getitem__(self, units: Any) -> PowerTransform:
        return PowerTransform(*(array[units] for array in vars(self).values()))

    @property
    def is_shift(self) -> bool:
        """Whether every power is one."""
        return bool((self.below == 1).all() and (self.above == 1).all())

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        """Transform points, and give the log of each coordinate's slope."""
        shifted = x - self.centre
        if self.is_shift:
            return shifted, np.zeros((1, 1, 1))
        power, logs = (
            np.where(shifted < 0, self.below, self.above),
            np.log1p(abs(shifted) / self.scale),
        )
        return np.copysign(np.expm1(power * logs) * self.scale / power, shifted), (power - 1) * logs

    def pull_back(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn the gradient of a log density into that of the transformed points."""
        shifted = x - self.centre
        power = np.where(shifted < 0, self.below, self.above)
        bend = (power - 1) * np.sign(shifted) / (self.scale + abs(shifted))
        return (gradient - bend) * np.exp(-self.forward(x)[1])

    def backward(self, u: np.ndarray) -> np.ndarray:
        """Undo the transform."""
        if self.is_shift:
            return self.centre + u
        power = np.where(u < 0, self.below, self.above)
        return self.centre + np.copysign(
            self.scale * np.expm1(np.log1p(power * abs(u) / self.scale) / power), u
        )
