"""Draws of each unit's parameters, which serve every value of the group's.

A unit's likelihood does not depend on the group's parameters, so it is evaluated once at each draw.
The weight of a draw under a normal group is then a quadratic in its varying effects, and the
weights of all draws under all groups are one matrix product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_theories.estimators.base import Points, usable

_BLOCK = 2**17
"""The weights that are held at once, which fit in the cache."""
_NOTHING = -1e30
"""Stands for minus infinity, which a matrix product would turn into NaN."""
_MOST_ROUNDING = 2e-3
"""At a narrow group the terms of a log weight cancel. Beyond this error no weight is given."""
_WHOLE_REPLICATES = 4
"""The replicates that keep every coordinate, for posterior draws."""


@dataclass(frozen=True)
class Normals:
    """The distribution of the varying effects at some group points, for each unit or for all."""

    means: np.ndarray  # (units or 1, points, effects)
    factors: np.ndarray  # (units or 1, points, effects, effects), lower triangular

    def of_units(self, units: np.ndarray | slice) -> Normals:
        """Select units by position."""
        return self if len(self.means) == 1 else Normals(self.means[units], self.factors[units])

    def at(self, points: np.ndarray) -> Normals:
        """Select group points."""
        return Normals(self.means[:, points], self.factors[:, points])

    def inverses(self) -> np.ndarray:
        """Invert the factors by forward substitution. A spread of zero gives no error."""
        count, found = self.means.shape[-1], np.zeros_like(self.factors)
        for i, row in enumerate(np.eye(count)):
            known = (self.factors[..., i, :i, None] * found[..., :i, :]).sum(-2)
            found[..., i, :] = (row - known) / self.factors[..., i, i, None]
        return found


@dataclass(frozen=True)
class UnitDraws:
    """Independent replicates of weighted draws, as many for each of some units.

    Each half of a replicate is a sample by itself, so the halves' difference shows its noise.
    """

    units: np.ndarray
    centres: np.ndarray  # (units, 1, dim)
    scales: np.ndarray  # (units, 1, dim)
    shifts: np.ndarray  # (units, 1)
    effects: np.ndarray  # (units, replicates, effects, draws), standardised
    log_weights: np.ndarray  # (units, replicates, draws), less the shifts
    others: np.ndarray  # (units, a few replicates, draws, other coordinates and the likelihood)

    @classmethod
    def of(
        cls,
        units: np.ndarray,
        points: Points,
        log_weights: np.ndarray,
        centres: np.ndarray,
        scales: np.ndarray,
        effects: int,
    ) -> UnitDraws:
        """Keep points shaped ``(units, replicates, draws)``, in single precision about a centre."""
        shifts = np.nan_to_num(log_weights.max((1, 2)), neginf=0.0)[:, None]
        z = ((points.x - centres[:, None]) / scales[:, None]).clip(-1e9, 1e9)
        kept = slice(None), slice(_WHOLE_REPLICATES)
        others = np.concatenate([z[kept][..., effects:], points.likelihood[kept][..., None]], -1)
        relative = np.maximum(log_weights - shifts[..., None], _NOTHING).astype(np.float32)
        standard = np.nan_to_num(z[..., :effects].mT).astype(np.float32, order="C")
        return cls(units, centres, scales, shifts, standard, relative, others)

    def __getitem__(self, rows: np.ndarray | slice) -> UnitDraws:
        return UnitDraws(*(array[rows] for array in vars(self).values()))

    def logits(
        self, normals: Normals, replicates: slice, dtype: type = np.float32
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield rows, their log weights less a constant for each point, and those constants.

        The points are split evenly among the `replicates`, in order.
        """
        effects, log_weights = self.effects[:, replicates], self.log_weights[:, replicates]
        _, count, dim, size = effects.shape
        normals, points = normals.of_units(self.units), normals.means.shape[1]
        first, second = np.triu_indices(dim)
        inverses = normals.inverses()
        precisions = inverses.mT @ inverses
        volumes = np.log(inverses.diagonal(0, 2, 3) / np.sqrt(2 * np.pi)).sum(-1)
        scales, gaps = self.scales[..., :dim], normals.means - self.centres[..., :dim]
        pulls = (precisions * gaps[:, :, None]).sum(-1)
        constants = volumes - (pulls * gaps).sum(-1) / 2 + self.shifts
        squares = precisions[..., first, second] * np.where(first == second, -0.5, -1.0)
        terms = [
            np.ones((*constants.shape, 1)),
            pulls * scales,
            squares * (scales[..., first] * scales[..., second]),
        ]
        slopes = np.concatenate(terms, -1)
        steepness = abs(terms[-1]).max(-1)
        sizes = abs(pulls * gaps).sum(-1) + steepness
        # Double precision serves a group that is far off. One that is merely narrow holds no draw.
        limit = _MOST_ROUNDING / np.finfo(np.float32).eps
        dtype = np.float64 if ((sizes > limit) & (steepness < limit)).any() else dtype
        is_point = ~(sizes * np.finfo(dtype).eps < _MOST_ROUNDING)
        constants[is_point], slopes[is_point] = np.nan, 0.0
        slopes = slopes.astype(dtype)
        slopes = slopes.reshape(len(slopes), count, points // count, -1)
        step = max(_BLOCK // (points * size), 1)
        for rows in (slice(i, i + step) for i in range(0, len(slopes), step)):
            z: np.ndarray = effects[rows].astype(dtype, copy=False)
            features = [log_weights[rows, :, None], z, z[:, :, first] * z[:, :, second]]
            yield rows, slopes[rows] @ np.concatenate(features, 2), constants[rows]

    def reweighted(
        self, normals: Normals, replicates: slice, dtype: type = np.float32
    ) -> tuple[np.ndarray, np.ndarray]:
        """Estimate each unit's log likelihood of each group point, and that value's variance.

        The variance is NaN where rounding would swamp the weights.
        """
        found, noise = np.empty((2, len(self.units), normals.means.shape[1]))
        for rows, logits, constants in self.logits(normals, replicates, dtype):
            top, size = logits.max(-1, keepdims=True), logits.shape[-1]
            np.exp(np.subtract(logits, top, out=logits), out=logits)
            halves = (logits.reshape(-1, size // 2) @ np.ones(size // 2, dtype)).reshape(-1, 2)
            total, gap = halves[:, 0] + halves[:, 1], halves[:, 0] - halves[:, 1]
            means = (
                np.log(total / size, dtype=float)
                + np.where(top > _NOTHING / 2, top, -np.inf).ravel()
            )
            found[rows] = means.reshape(constants.shape) + constants
            noise[rows] = np.square(gap / total).reshape(constants.shape) + 0 * constants
        return usable(found), np.where(np.isneginf(found), 1.0, noise)

    def picked(self, normals: Normals, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw each unit's coordinates given each group point. Also give their log likelihood."""
        count, points = self.others.shape[1], normals.means.shape[1]
        each = -(-points // count)
        normals = normals.at(np.arange(each * count) % points)
        picks = np.empty((len(self.units), count, each), int)
        for rows, logits, _ in self.logits(normals, slice(count)):
            edges = np.exp(logits - logits.max(-1, keepdims=True)).cumsum(-1)
            cuts = rng.random((*edges.shape[:-1], 1), np.float32) * edges[..., -1:]
            picks[rows] = (edges < cuts).sum(-1)
        parts = self.effects[:, :count].mT, self.others
        z = np.concatenate([np.take_along_axis(x, picks[..., None], 2) for x in parts], -1)
        z = z.reshape(len(z), each * count, -1)[:, :points]
        return self.centres + self.scales * z[..., :-1], z[..., -1]


def reweighted(
    bank: Sequence[UnitDraws],
    normals: Normals,
    units: np.ndarray,
    replicates: slice,
    dtype: type = np.float32,
) -> np.ndarray:
    """Stack the two results of `UnitDraws.reweighted`, for some units in rising order."""
    found = np.empty((2, len(units), normals.means.shape[1]))
    for draws in among(bank, units):
        found[:, units.searchsorted(draws.units)] = draws.reweighted(normals, replicates, dtype)
    return found


def among(bank: Sequence[UnitDraws], units: np.ndarray) -> Iterator[UnitDraws]:
    """Yield the draws of some units."""
    for draws in bank:
        if (is_chosen := np.isin(draws.units, units)).any():
            yield draws if is_chosen.all() else draws[is_chosen]
