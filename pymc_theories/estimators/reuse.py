"""Each unit's likelihood of a group's parameters, from draws that all group points share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.estimators.base import log_mean_exp, quartile_spread
from pymc_theories.estimators.sobol import REPLICATES
from pymc_theories.estimators.unit_draws import Draws, Normals, among, reweighted
from pymc_theories.estimators.unit_proposals import UnitProposals

_ROUGH_NET = 64
"""The focused draws of the rough likelihood, which has as many broad ones."""
_PILOT_NET, _PILOT_REPLICATES = 32, 8
_SMALLEST_NET, _LARGEST_NET = 32, 2**12
_MOST_DRAWS = 2**26
"""The draws that all the units may hold together."""
_CONVERGENCE = 1.6
"""The variance of a mean at Sobol points falls about as this power of their number."""
_SMOOTHING = 0.25
"""The share of a unit's posterior volume that the rough likelihood is smoothed over."""
_WATCHED = 16
"""The units whose spare replicate tells whether the draws can serve a group point."""
QUIET = 0.3
"""The variance that the units' estimates may add to a group point's log weight."""
_FEWEST_FRESH = 8
"""The draws that are made given a group point, for each of a few units."""
_FEW_UNITS = 32

ALL = slice(REPLICATES)
_SPARE = slice(REPLICATES, None)


@dataclass(frozen=True)
class Bank:
    """Some units' proposals and draws. Nothing in it need depend on the group's prior.

    Attributes
    ----------
    rough
        A few draws, for a quick and smooth likelihood to search and to adapt on.
    nets
        How many focused draws each unit needs in a replicate.
    """

    proposals: UnitProposals
    rough: Sequence[Draws]
    nets: np.ndarray

    @classmethod
    def of(cls, proposals: UnitProposals, variance: float, rng: np.random.Generator) -> Self:
        """Size the nets so that each unit adds about this variance to the log evidence."""
        nets = np.full(len(proposals.units), _PILOT_NET)
        pilot = proposals.draws(nets, _PILOT_REPLICATES, rng)
        group = replace(proposals.group, factors=proposals.group.factors / 2**0.5)
        variances = variances_of(pilot, group, _PILOT_REPLICATES)
        return cls(proposals, [], nets).sized(variances, variance).with_proposals(proposals, rng)

    def with_proposals(self, proposals: UnitProposals, rng: np.random.Generator) -> Self:
        """Take other proposals for the same units."""
        nets = np.full(len(self.nets), _ROUGH_NET)
        return replace(self, proposals=proposals, rough=proposals.draws(nets, 1, rng, 1))

    def sized(self, variances: np.ndarray, wanted: float) -> Self:
        """Give each unit the net at which their mean variance is as `wanted`, for least work."""
        # A unit's variance is measured roughly, so each is pulled towards the median.
        variances = np.nan_to_num(variances, nan=1.0).clip(1e-20, 1.0) / REPLICATES
        sizes = (0.8 * variances + 0.2 * np.median(variances)) * self.nets**_CONVERGENCE
        shares = sizes ** (1 / (1 + _CONVERGENCE))
        nets = shares * (shares.mean() / wanted) ** (1 / _CONVERGENCE)
        nets *= min(_MOST_DRAWS / REPLICATES / nets.sum(), 1)
        nets = 2 ** np.round(np.log2(nets.clip(_SMALLEST_NET, _LARGEST_NET)) + 0.25)
        return replace(self, nets=nets.astype(int))

    def draws(self, rng: np.random.Generator) -> list[Draws]:
        """Draw the replicates, and a spare one."""
        return self.proposals.draws(self.nets, REPLICATES + 1, rng)


def variances_of(draws: Sequence[Draws], normals: Normals, replicates: int) -> np.ndarray:
    """Measure how each unit's log likelihood, averaged over some points, varies by replicate."""
    units, points = np.arange(sum(len(x.units) for x in draws)), normals.means.shape[1]
    repeated = normals.at(np.tile(np.arange(points), replicates))
    found = reweighted(draws, repeated, units, slice(replicates))[0]
    return found.reshape(len(units), replicates, points).mean(-1).var(-1, ddof=1)


@dataclass(frozen=True)
class Likelihoods:
    """Some units' log likelihoods of some group points, shaped ``(units, points)``."""

    values: np.ndarray
    noise: np.ndarray
    """An estimate of each value's variance."""
    is_fresh: np.ndarray
    """For each point, whether it had draws of its own."""


@dataclass(frozen=True)
class VaryingUnits:
    """Units of one structure, under one theory.

    Attributes
    ----------
    normals
        Gives the distribution of their effects at some group points.
    places
        Each unit's place among all the units, or -1 if it is left out.
    fresh
        How many times the usual number of draws is made given a group point.
    """

    bank: Bank
    draws: Sequence[Draws]
    normals: Callable[[np.ndarray], Normals]
    places: np.ndarray
    fresh: int = 1

    def before(self, count: int) -> np.ndarray:
        """List the units that are among the first `count` of all."""
        return np.flatnonzero((self.places >= 0) & (self.places < count))

    def reaching(self, shared: np.ndarray, rng: np.random.Generator) -> Self:
        """Search again the units that lie far from what some draws of the group would predict."""
        normals = self.normals(shared)
        noise = rng.standard_normal((*normals.means.shape, 1))
        effects = normals.means + (normals.factors @ noise)[..., 0]
        [centre], [scale] = quartile_spread(effects.reshape(-1, effects.shape[-1]))
        proposals = self.bank.proposals.reaching(centre, scale, rng)
        if proposals is self.bank.proposals:
            return self
        bank = self.bank.with_proposals(proposals, rng)
        return replace(self, bank=bank, draws=bank.draws(rng))

    def refocused(self, shared: np.ndarray, variance: float, rng: np.random.Generator) -> Self:
        """Focus on the group that some posterior draws give, and size the nets for it."""
        normals = self.normals(shared)
        means = normals.means.mean(1, keepdims=True)
        gaps = (normals.means - means)[..., None]
        spread = (normals.factors @ normals.factors.mT + gaps @ gaps.mT).mean(1, keepdims=True)
        spread = 1.5 * spread * (1 + 1e-6 * np.eye(means.shape[-1])) + 1e-200 * np.eye(
            means.shape[-1]
        )
        proposals = self.bank.proposals.focused(Normals(means, np.linalg.cholesky(spread)), rng)
        bank = Bank.of(proposals, variance, rng)
        return replace(self, bank=bank, draws=bank.draws(rng))

    def resized(self, variances: np.ndarray, variance: float, rng: np.random.Generator) -> Self:
        """Draw again, with nets that suit the units' measured `variances`."""
        bank = self.bank.sized(variances, variance)
        return replace(self, bank=bank, draws=bank.draws(rng))

    def variances(self, shared: np.ndarray) -> np.ndarray:
        """Measure each unit's variance in a replicate, at those posterior draws that reuse serves."""
        normals = self.normals(shared)
        served = np.flatnonzero(~self._is_fresh(normals, np.flatnonzero(self.places >= 0)))
        if not len(served):
            return np.zeros(len(self.places))
        found = variances_of(self.draws, normals.at(served), REPLICATES)
        return np.nan_to_num(found, nan=1.0) * (len(served) / len(shared)) ** 2

    def rough(self, shared: np.ndarray, units: np.ndarray, dtype: type) -> np.ndarray:
        """Give a likelihood that is smooth and quick, but blurs the smallest spreads."""
        normals, proposals = self.normals(shared), self.bank.proposals
        blur = np.square(np.median(proposals.widths, 0) * _SMOOTHING ** (1 / proposals.effects))
        factors, axes = normals.factors.copy(), np.arange(proposals.effects)
        squares = np.square(factors[..., axes, axes])
        factors[..., axes, axes] = np.sqrt(squares + blur / (1 + np.square(squares / blur)))
        blurred = replace(normals, factors=factors)
        return reweighted(self.bank.rough, blurred, units, slice(1), dtype)[0]

    def _is_fresh(self, normals: Normals, units: np.ndarray) -> np.ndarray:
        """Find the points whose spreads are too small for reuse.

        Only the spare replicate decides, so the choice cannot bias the others.
        """
        widths = np.median(self.bank.proposals.widths, 0)
        is_fresh = (normals.factors.diagonal(0, 2, 3).min(0) < widths).any(-1)
        if is_fresh.any():
            watched = units[:: -(-len(units) // _WATCHED)]
            noise = reweighted(self.draws, normals.at(is_fresh), watched, _SPARE)[1].mean(0)
            is_fresh[is_fresh] = noise * max(len(units), _WATCHED) > QUIET
        return is_fresh & np.isfinite(normals.means).all((0, 2))

    def _fresh_size(self, units: int) -> int:
        return _FEWEST_FRESH * self.fresh * 2 ** int(np.log2(max(units / _FEW_UNITS, 1)) / 2 + 0.5)

    def likelihoods(
        self, shared: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> Likelihoods:
        """Estimate without bias. The points are split evenly among the replicates, in order."""
        normals = self.normals(shared)
        values, noise = reweighted(self.draws, normals, units, ALL)
        if (is_fresh := self._is_fresh(normals, units)).any():
            size = self._fresh_size(len(units))
            for rows, _, log_weights, _ in self.bank.proposals.given(
                normals.at(is_fresh), units, size, rng
            ):
                halves = log_mean_exp(log_weights.reshape(*log_weights.shape[:2], 2, -1))
                cells = np.ix_(units.searchsorted(rows), is_fresh)
                values[cells] = log_mean_exp(halves)
                noise[cells] = np.nan_to_num(np.tanh(np.diff(halves)[..., 0] / 2) ** 2, nan=1.0)
        return Likelihoods(values, noise, is_fresh)

    def picked(
        self, shared: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw each unit given each point: its coordinates, standardised effects and likelihood."""
        normals, proposals = self.normals(shared), self.bank.proposals
        x = np.empty((len(units), len(shared), proposals.focus.means.shape[-1]))
        likelihood = np.empty(x.shape[:2])
        for draws in among(self.draws, units):
            rows = units.searchsorted(draws.units)
            x[rows], likelihood[rows] = draws.picked(normals, rng)
        own = normals.of_units(units)
        z = (own.inverses() @ (x[..., : proposals.effects] - own.means)[..., None])[..., 0]
        if (is_fresh := self._is_fresh(normals, units)).any():
            size = 2 * _FEWEST_FRESH * self.fresh
            for rows, points, log_weights, standard in proposals.given(
                normals.at(is_fresh), units, size, rng
            ):
                picks = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(-1)
                chosen, cells = (
                    (*np.indices(picks.shape), picks),
                    np.ix_(units.searchsorted(rows), is_fresh),
                )
                x[cells], z[cells] = points.x[chosen], standard[chosen]
                likelihood[cells] = points.likelihood[chosen]
        return x, z, likelihood
