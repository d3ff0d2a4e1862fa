"""The density of a linear model's log g, with every other parameter integrated out.

With W = X'X + G^-1, where X includes the ones and their precision is 0, and with
S = y'y - y'X W^-1 X'y, the evidence given g is

    Gamma((n - 1) / 2) / 2 * (pi S)^(-(n - 1) / 2) * (|G| |W|)^(-1 / 2).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from pymc_theories.estimators.base import Cost, Points, Streams, usable
from pymc_theories.estimators.linear.linear_model import Blocks, LinearModel, Term

_LEAST_LOG_G = -30.0
_MOST_LOG_G, _MOST_RANDOM_LOG_G = 40.0, 21.0
"""Beyond these, rounding swamps 1 / g: sooner where a group's columns add up to the ones."""
_BELOW_SCALE = 6.0
"""This far below log r², the prior of log g has fallen by 200 nats."""
_HELD = 2**19
"""The matrix entries that are worked on at once."""
_CALL_SECONDS, _ENTRY_SECONDS = 2e-4, 2e-8


@dataclass(frozen=True)
class Collapsed:
    """A `Target` whose units are some of a model's outcomes, under some of its terms.

    Attributes
    ----------
    variances, scales, sizes
        For each g: its name, its r, and the number of coefficients that it governs.
    dense, own
        The columns in use: of X and y, and of a group's Z.
    dense_g, own_g
        For each of those but the ones and y, its g.
    prior
        The prior precision of X's coefficients where each g is 1.
    """

    model: LinearModel
    terms: Sequence[Term]
    variances: Sequence[str]
    scales: np.ndarray
    sizes: np.ndarray
    dense: np.ndarray
    own: np.ndarray
    dense_g: np.ndarray
    own_g: np.ndarray
    prior: np.ndarray
    constant: float
    units: np.ndarray

    levels = np.empty((0, 2), int)

    @classmethod
    def of(cls, model: LinearModel, terms: Sequence[Term]) -> Self:
        """Take all the outcomes."""
        scales = {term.variance: term.scale for term in terms}
        numbers = {name: i for i, name in enumerate(scales)}
        columns: dict[bool, list[int]] = {True: [], False: []}
        owners: dict[bool, list[int]] = {True: [], False: []}
        sizes, is_joint = np.zeros(len(scales)), []
        for term in terms:
            is_blocked, places = term in model.blocked, model.places[term.name].tolist()
            columns[is_blocked] += places
            owners[is_blocked] += [numbers[term.variance]] * len(places)
            is_joint += [term.is_covariate] * len(places) * (not is_blocked)
            sizes[numbers[term.variance]] += term.size
        count, joint = model.outcomes.shape[1], np.array(is_joint, bool)
        dense = np.array([0, *columns[False], model.gram.shape[-1] - 1])
        correlations = model.gram[0, dense[1:-1, None], dense[1:-1]] / count
        prior = np.where(joint & joint[:, None], correlations, np.eye(len(joint)))
        constant = math.lgamma((count - 1) / 2) - math.log(2) - (count - 1) / 2 * math.log(math.pi)
        return cls(
            model,
            terms,
            list(scales),
            np.array([*scales.values()]),
            sizes,
            dense,
            np.array(columns[True], int),
            np.array(owners[False], int),
            np.array(owners[True], int),
            prior,
            constant + np.linalg.slogdet(prior)[1] / 2,
            np.arange(len(model.outcomes)),
        )

    @property
    def dim(self) -> int:
        """The number of variances."""
        return len(self.scales)

    @property
    def least(self) -> np.ndarray:
        """For each variance, a log g below which the posterior has no mass."""
        return 2 * np.log(self.scales) - _BELOW_SCALE - np.log1p(self.sizes)

    @cached_property
    def most(self) -> np.ndarray:
        """For each variance, the greatest log g at which the density is known."""
        random = {term.variance for term in self.terms if term.groups is not None}
        return np.array(
            [_MOST_RANDOM_LOG_G if x in random else _MOST_LOG_G for x in self.variances]
        )

    def _entries(self, blocks: Blocks | None) -> int:
        own = len(blocks.kinds) * len(self.own) if blocks else 0
        return len(self.dense) ** 2 + own * (len(self.own) + len(self.dense))

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""
        blocks = self.model.compressed if len(self.own) else None
        return Cost(_ENTRY_SECONDS * self._entries(blocks), _CALL_SECONDS)

    def __len__(self) -> int:
        return len(self.units)

    def take(self, units: Any) -> Self:
        """Select outcomes by position."""
        return replace(self, units=self.units[units])

    def gradient(self, x: np.ndarray, power: float = 1.0, value: bool = True) -> None:
        """Offer no gradient."""

    def initial(self) -> np.ndarray:
        """Offer no starting point."""
        return np.empty((len(self), 0, self.dim))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from the prior, in which g is r² over a squared standard normal."""
        z = np.stack([rng.standard_normal((size, self.dim)) for rng in rngs])
        return 2 * np.log(self.scales / abs(z))

    def log_priors(self, x: np.ndarray) -> np.ndarray:
        """Give the prior density of each log g."""
        return np.log(self.scales / np.sqrt(2 * np.pi)) - (x + self.scales**2 * np.exp(-x)) / 2

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the prior of log g, and the evidence given g."""
        volume, log_squares = self._reduced(x.clip(_LEAST_LOG_G, self.most))
        likelihood = self.constant - volume - (self.model.outcomes.shape[1] - 1) / 2 * log_squares
        likelihood = np.where((x <= self.most).all(-1), usable(likelihood), -np.inf)
        base = usable(self.log_priors(x).sum(-1))
        return Points(x, base, base + likelihood, likelihood)

    def _reduced(self, x: np.ndarray) -> np.ndarray:
        """Give half the log of |W| times each g to its size, and log S."""
        blocks = self.model.compressed if len(self.own) else None
        units, flat = self.units.repeat(x.shape[1]), x.reshape(len(self) * x.shape[1], self.dim)
        found, step = np.empty((2, len(flat))), max(_HELD // self._entries(blocks), 1)
        for some in (slice(i, i + step) for i in range(0, len(flat), step)):
            own = units[some] if len(self) > 1 else self.units
            factors, _, volume = self._factors(own, flat[some], blocks)
            logs = np.log(factors.diagonal(0, 1, 2))
            found[:, some] = volume + logs[:, :-1].sum(1), 2 * logs[:, -1]
        found[0] += flat @ self.sizes / 2
        found[1] += 2 * np.log(self.model.standardised[2][units])
        return found.reshape(2, *x.shape[:2])

    def _factors(
        self, units: np.ndarray, x: np.ndarray, blocks: Blocks | None
    ) -> tuple[np.ndarray, Any, Any]:
        """Eliminate the groups, and give the Cholesky factor of the cross products that remain.

        Also give each group's upper factor and whitened products, and half their log determinant.
        """
        precisions, dense, own = np.exp(-x), self.dense, self.own
        gram = self.model.gram[:, dense[:, None], dense][units]
        matrices = np.broadcast_to(gram, (len(x), *gram.shape[1:])).copy()
        matrices[:, 1:-1, 1:-1] += self.prior * precisions[:, self.dense_g, None]
        if blocks is None:
            return _cholesky(matrices), None, 0.0
        # Each group's rows of the factor, with the points and the groups along the last axes.
        rows = np.empty((len(own), len(own) + len(dense), len(x), len(blocks.kinds)))
        grams = blocks.grams[:, own[:, None], own][blocks.kinds]
        rows[:, : len(own)] = grams.transpose(1, 2, 0)[:, :, None]
        rows[:, len(own) :] = blocks.products[units][:, :, own[:, None], dense].transpose(
            2, 3, 0, 1
        )
        for i, g in enumerate(self.own_g):  # LAPACK is slower on so many small matrices.
            rows[i, i] += precisions[:, g, None]
            rows[i, i:] -= np.einsum("kpg,kjpg->jpg", rows[:i, i], rows[:i, i:])
            rows[i, i:] /= np.sqrt(rows[i, i])
        upper = rows[:, : len(own)].transpose(2, 3, 0, 1)
        whitened = np.ascontiguousarray(rows[:, len(own) :].transpose(2, 3, 0, 1))
        flat = whitened.reshape(len(x), -1, len(dense))
        shares = (blocks.counts / np.bincount(blocks.kinds))[blocks.kinds]
        volume = np.log(upper.diagonal(0, 2, 3)).sum(-1) @ shares
        return _cholesky(matrices - flat.mT @ flat), (upper, whitened), volume

    def accuracies(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give values, for one outcome, whose posterior mean is that of the log likelihood.

        The mean of RSS / sigma² given g is n less twice the slope of the log evidence as every
        log g rises. Integration by parts puts the prior's slope in the place of that one.

        Also give the log evidence's error from rounding, since S is what a subtraction leaves.
        """
        count, log_squares = self.model.outcomes.shape[1], self._reduced(x[None])[1, 0]
        log_sigma = (log_squares - np.log(2) - special.digamma((count - 1) / 2)) / 2
        slope = (1 - self.scales**2 * np.exp(-x)).sum(-1) / 2
        left = np.exp(log_squares - 2 * np.log(self.model.standardised[2][self.units])) / count
        rounding = count**1.5 / 4 * np.finfo(float).eps / left
        return -count * (np.log(2 * np.pi) / 2 + log_sigma + 1 / 2) + slope, rounding

    def completed(self, x: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw every variable given each of one outcome's points. Terms left out are zero."""
        blocks = self.model.blocks if len(self.own) else None
        count = -(-len(x) * self._entries(blocks) // _HELD)
        parts = [self._drawn(some, blocks, rng) for some in np.array_split(x, min(count, len(x)))]
        sigma, dense, own = map(np.concatenate, zip(*parts, strict=True))
        model, [unit] = self.model, self.units
        mean, scale = (y[unit] for y in model.standardised[1:])
        values = mean + scale * sigma * dense[:, 0], np.log(scale * sigma), scale * sigma
        found = dict(zip(model.names, values, strict=True))
        for term in model.terms:
            coefficients = np.zeros((len(x), term.size))
            if term in self.terms:
                source, columns = (own, self.own) if term in model.blocked else (dense, self.dense)
                coefficients = source[..., np.isin(columns, model.places[term.name]).nonzero()[0]]
            found[term.name] = term.values(coefficients)
        return found | dict(zip(self.variances, np.exp(x.T), strict=True))

    def _drawn(
        self, x: np.ndarray, blocks: Blocks | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw sigma, then the coefficients of X over sigma, and then those of each group."""
        factors, groups, _ = self._factors(self.units, x, blocks)
        sigma = factors[:, -1, -1] / np.sqrt(
            rng.chisquare(self.model.outcomes.shape[1] - 1, len(x))
        )
        right = factors[:, -1, :-1] / sigma[:, None] + rng.normal(size=factors[:, -1, :-1].shape)
        dense = np.linalg.solve(factors[:, :-1, :-1].mT, right[..., None])[..., 0]
        if groups is None:
            return sigma, dense, np.empty((len(x), 0))
        upper, whitened = groups
        left = whitened @ np.c_[-dense, 1 / sigma][:, None, :, None]
        return (
            sigma,
            dense,
            np.linalg.solve(np.triu(upper), left + rng.normal(size=left.shape))[..., 0],
        )


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """Factor some matrices. One that rounding has left indefinite gives NaN."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])
