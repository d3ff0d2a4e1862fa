"""Each unit's likelihood of a group's parameters, from draws that all group points share.

For draws u from a unit's proposal q, ``L(t) = mean(p(data | u) Normal(u | t) / q(u))`` at any group
point t. This module sizes those draws, and tells where t needs fresh ones. A *surrogate* likelihood
from a few draws, smoothed, guides the mode search and the adaptation but enters no estimate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from pymc_theories.estimators.base import quartile_spread, split_half_mean
from pymc_theories.estimators.sobol import REPLICATES
from pymc_theories.estimators.tied.fresh_draws import fresh_draws
from pymc_theories.estimators.tied.unit_draws import Normals, UnitDraws, among, reweighted
from pymc_theories.estimators.tied.unit_integrals import MOST_NOISE
from pymc_theories.estimators.tied.unit_proposals import INFLATION, UnitProposals
from pymc_theories.estimators.weights import judge

_SURROGATE_NET = 64
"""The focused draws of the surrogate likelihood, which has as many broad ones."""
_PILOT_NET, _PILOT_REPLICATES = 32, 8
_SMALLEST_NET, _LARGEST_NET = 64, 2**12
_MOST_DRAWS = 2**26
"""The draws that all the units may hold together."""
_CONVERGENCE = 1.6
"""The variance of a mean at Sobol points falls about as this power of their number."""
_SMOOTHING = 0.25
"""The share of a unit's posterior volume that the surrogate likelihood is smoothed over."""
_WATCHED = 16
"""The units whose spare replicate tells whether the draws can serve a group point."""

_FEWEST_WITHIN = 4
"""The draws that a group's spread must be expected to span, for their noise to show."""
_FEWEST_FRESH = 8
"""The draws that are made given a group point, for each of a few units."""
_FEW_UNITS = 32
_CHEAP_POINT = 3e-6
"""The nominal seconds of an evaluation that costs about as much as the drawing of its point."""
_OUTLIER_RATIO = 12.0
"""A unit whose variance is this many times the usual has a shape that its focus does not."""
_THINNING = 8
"""Of the posterior points that it is given, a measurement of variance needs only one in these."""
_STRETCH = 1.5
"""A posterior that needs up to this many times a bank's draws is still served by it."""
_CONVERGED_SHIFT = 0.25
"""A group has settled once it moves by less than this, in deviations and in their logs."""

ALL = slice(REPLICATES)
_SPARE = slice(REPLICATES, None)


@dataclass(frozen=True)
class Bank:
    """Some units' proposals and draws. Nothing in it need depend on the group's prior.

    Attributes
    ----------
    surrogate
        A few draws, for a quick and smooth likelihood to search and to adapt on.
    pilot
        A few small replicates, which show how many draws a posterior would need.
    nets
        How many focused draws each unit needs in a replicate.
    """

    proposals: UnitProposals
    surrogate: Sequence[UnitDraws]
    pilot: Sequence[UnitDraws]
    nets: np.ndarray

    @classmethod
    def of(
        cls, proposals: UnitProposals, units: np.ndarray, variance: float, rng: np.random.Generator
    ) -> Self:
        """Size some units' nets so that each adds about this variance to the log evidence."""
        nets = np.isin(np.arange(len(proposals.units)), units) * 1
        surrogate = proposals.draws(_SURROGATE_NET * nets, 1, rng, 1)
        self = cls(
            proposals, surrogate, proposals.draws(_PILOT_NET * nets, _PILOT_REPLICATES, rng), nets
        )
        nets[units] = self.needs(proposals.group, units, variance)
        return self

    def needs(self, normals: Normals, units: np.ndarray, variance: float) -> np.ndarray:
        """Forecast the nets at which some units each add this variance, at some group points."""
        variances = variances_of(self.pilot, normals, units, _PILOT_REPLICATES)
        return sized(np.full(len(units), _PILOT_NET), variances, variance)

    def draws(self, rng: np.random.Generator) -> list[UnitDraws]:
        """Draw the replicates, and a spare one."""
        return self.proposals.draws(self.nets, REPLICATES + 1, rng)


def sized(nets: np.ndarray, variances: np.ndarray, wanted: float) -> np.ndarray:
    """Give each unit the net at which their mean variance is as `wanted`, for the least work."""
    sizes = np.nan_to_num(variances, nan=1.0).clip(1e-20, 1.0) / REPLICATES * nets**_CONVERGENCE
    # A unit's variance is measured roughly, so each is pulled towards the median.
    shares = (0.8 * sizes + 0.2 * np.median(sizes)) ** (1 / (1 + _CONVERGENCE))
    found = shares * (shares.mean() / wanted) ** (1 / _CONVERGENCE)
    found *= min(_MOST_DRAWS / REPLICATES / found.sum(), 1)
    return 2 ** np.round(np.log2(found.clip(_SMALLEST_NET, _LARGEST_NET)) + 0.15).astype(int)


def variances_of(
    draws: Sequence[UnitDraws], normals: Normals, units: np.ndarray, replicates: int
) -> np.ndarray:
    """Measure how each unit's log likelihood, averaged over some points, varies by replicate."""
    points = normals.means.shape[1]
    repeated = normals.at(np.tile(np.arange(points), replicates))
    found = reweighted(draws, repeated, units, slice(replicates))[0]
    return found.reshape(len(units), replicates, points).mean(-1).var(-1, ddof=1)


@dataclass(frozen=True)
class VaryingUnits:
    """Units of one structure, under one theory.

    Attributes
    ----------
    normals
        Gives the distribution of their effects at some group points.
    places
        Each unit's place among all the units, or -1 if it is left out.
    variance
        What each unit may add to the variance of the log evidence.
    make
        Makes the units' draws, which waits until the bank is known to suit the theory.
    fresh
        How many times the usual number of draws is made given a group point.
    """

    bank: Bank
    normals: Callable[[np.ndarray], Normals]
    places: np.ndarray
    variance: float
    make: Callable[[], Sequence[UnitDraws]]
    fresh: int = 1

    @property
    def draws(self) -> Sequence[UnitDraws]:
        """The units' replicates."""
        return self.make()

    def _with_proposals(self, proposals: UnitProposals, rng: np.random.Generator) -> Self:
        bank = Bank.of(proposals, self.present, self.variance, rng)
        return replace(self, bank=bank, make=cache(partial(bank.draws, rng)))

    @property
    def present(self) -> np.ndarray:
        """The units that are not left out."""
        return np.flatnonzero(self.places >= 0)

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
        return self if proposals is self.bank.proposals else self._with_proposals(proposals, rng)

    def _predicted(self, shared: np.ndarray) -> Normals:
        """Give the normal distribution of a new unit, under some draws of the group."""
        normals = self.normals(shared)
        means, axes = normals.means.mean(1, keepdims=True), np.eye(normals.means.shape[-1])
        gaps = (normals.means - means)[..., None]
        spread = (normals.factors @ normals.factors.mT + gaps @ gaps.mT).mean(1, keepdims=True)
        least = np.maximum(self._blur - spread.diagonal(0, 2, 3), 0)[..., None]
        return Normals(means, np.linalg.cholesky(spread * (1 + 1e-6 * axes) + least * axes))

    @property
    def _blur(self) -> np.ndarray:
        """The least variance of each effect that a few draws can resolve."""
        proposals = self.bank.proposals
        return np.square(np.median(proposals.widths, 0) * _SMOOTHING ** (1 / proposals.effects))

    def tails(self, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Judge each unit's weights under a posterior. Give their soundness and unseen mass."""
        is_sound, unseen = np.ones(len(self.places), bool), np.zeros(len(self.places))
        if self.needs_fresh(self.normals(shared), self.present).all():
            return (
                is_sound,
                unseen,
            )  # The draws serve no point, and fresh ones show their own noise.
        normals = self._predicted(shared).at(np.zeros(REPLICATES, int))
        for draws in among(self.draws, self.present):
            for rows, logits, _ in draws.logits(normals, ALL):
                judged = judge(logits.reshape(len(logits), -1).astype(float).clip(-1e6, None))
                is_sound[draws.units[rows]], unseen[draws.units[rows]] = judged.sound, judged.unseen
        return is_sound, unseen

    def variances(self, shared: np.ndarray) -> np.ndarray:
        """Measure each unit's variance in a replicate, at those points that reuse serves."""
        shared, whole = shared[::_THINNING], shared
        normals, found = self.normals(shared), np.zeros(len(self.places))
        if len(served := np.flatnonzero(~self.needs_fresh(normals, self.present))):
            found[self.present] = variances_of(
                self.draws, normals.at(served), self.present, REPLICATES
            )
            found += REPLICATES * np.square(self.tails(whole)[1])
        return np.nan_to_num(found, nan=1.0) * (len(served) / len(shared)) ** 2

    def suits(self, shared: np.ndarray) -> bool:
        """Tell from the pilot whether the nets are near enough to what a posterior needs."""
        if not self.has_moved(shared):
            return True
        if not self.normals(shared).factors.diagonal(0, 2, 3).all():
            return False  # With a spread of zero, only the focus is of use.
        needed = self.bank.needs(self._predicted(shared), self.present, self.variance)
        is_enough = needed.sum() <= _STRETCH * self.bank.nets[self.present].sum()
        return bool(is_enough and np.median(needed) < _LARGEST_NET)

    def _focused(
        self, shared: np.ndarray, chosen: np.ndarray, is_hard: bool, rng: np.random.Generator
    ) -> UnitProposals:
        group = self._predicted(shared)
        group = replace(group, factors=group.factors * np.sqrt(INFLATION))
        return self.bank.proposals.remembering(rng).focused(group, rng, chosen, is_hard)

    def refocused(self, shared: np.ndarray, rng: np.random.Generator) -> Self:
        """Focus all the units on the group that some posterior draws give."""
        return self._with_proposals(self._focused(shared, self.present, False, rng), rng)

    def has_moved(self, shared: np.ndarray) -> bool:
        """Tell whether a posterior has left the group that the units were focused on."""
        old, new = (
            x.of_units(self.present) for x in (self.bank.proposals.group, self._predicted(shared))
        )
        inverses = old.inverses()
        gaps = (inverses @ (new.means - old.means)[..., None])[..., 0]
        ratios = np.log((inverses @ new.factors).diagonal(0, 2, 3) * np.sqrt(INFLATION))
        return bool(np.maximum(abs(gaps), abs(ratios)).mean(0).max() > _CONVERGED_SHIFT)

    def redrawn(self, nets: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> Self:
        """Draw some units again, with other nets."""
        is_new = np.isin(np.arange(len(nets)), chosen)
        new = self.bank.proposals.draws(nets * is_new, REPLICATES + 1, rng)
        draws = [*among(self.draws, np.flatnonzero(~is_new)), *new]
        bank = replace(self.bank, nets=np.where(is_new, nets, self.bank.nets))
        return replace(self, bank=bank, make=lambda: draws)

    def reshaped(self, shared: np.ndarray, is_poor: np.ndarray, rng: np.random.Generator) -> Self:
        """Give a mixture, and more draws, to the units whose focus does not suit a posterior."""
        variances, nets = self.variances(shared) / REPLICATES, self.bank.nets
        sizes = variances * nets**_CONVERGENCE
        is_outlier = (sizes > _OUTLIER_RATIO * np.median(sizes[self.present])) & (
            variances > _OUTLIER_RATIO * self.variance
        )
        if not len(hard := np.flatnonzero(is_poor | is_outlier)):
            return self
        self = replace(
            self, bank=replace(self.bank, proposals=self._focused(shared, hard, True, rng))
        )
        return self.redrawn((2 * nets).clip(max=_LARGEST_NET), hard, rng)

    def enlarged(self, shared: np.ndarray, rng: np.random.Generator) -> Self:
        """Give some units larger nets, if together they add more variance than they may."""
        units, variances, nets = self.present, self.variances(shared), self.bank.nets.copy()
        if variances[units].mean() <= REPLICATES * self.variance:
            return self
        nets[units] = sized(nets[units], variances[units], self.variance)
        larger = np.flatnonzero(nets > self.bank.nets)
        return self.redrawn(nets, larger, rng) if len(larger) else self

    def surrogate(self, shared: np.ndarray, units: np.ndarray, dtype: type) -> np.ndarray:
        """Give a likelihood that is smooth and quick, but blurs the smallest spreads."""
        normals, blur = self.normals(shared), self._blur
        factors, axes = normals.factors.copy(), np.arange(len(blur))
        squares = np.square(factors[..., axes, axes])
        factors[..., axes, axes] = np.sqrt(squares + blur / (1 + np.square(squares / blur)))
        blurred = replace(normals, factors=factors)
        return reweighted(self.bank.surrogate, blurred, units, slice(1), dtype)[0]

    def needs_fresh(self, normals: Normals, units: np.ndarray) -> np.ndarray:
        """Find the points whose spreads are too small or too large for reuse.

        Only the spare replicate decides, so the choice cannot bias the others.
        """
        widths = np.median(self.bank.proposals.widths, 0)
        shares = (normals.factors.diagonal(0, 2, 3).min(0) / widths).clip(max=1).prod(-1)
        is_unserved = shares * np.median(self.bank.nets[units]) < _FEWEST_WITHIN
        is_unserved |= self.bank.proposals.is_beyond(normals)
        if (is_open := ~is_unserved & (shares < 1)).any():
            watched = units[:: -(-len(units) // _WATCHED)]
            noise = reweighted(self.draws, normals.at(is_open), watched, _SPARE)[1].mean(0)
            is_unserved[is_open] = ~(noise * max(len(units), _WATCHED) <= MOST_NOISE)
        return is_unserved & np.isfinite(normals.means).all((0, 2))

    @property
    def expense(self) -> float:
        """How many cheap units would take as long to evaluate as one of these."""
        return max(self.bank.proposals.units.cost.point / _CHEAP_POINT, 1.0)

    def fresh_size(self, units: int) -> int:
        """Many units must each be precise, and few have a wide posterior but cost little."""
        growth = max(np.sqrt(units / _FEW_UNITS), _FEW_UNITS / 4 / units / np.sqrt(self.expense), 1)
        return _FEWEST_FRESH * self.fresh * 2 ** int(np.log2(growth) + 0.5)

    def reweighted(self, normals: Normals, units: np.ndarray) -> np.ndarray:
        """Estimate log likelihoods without bias, and their noise. Replicates take equal runs."""
        return reweighted(self.draws, normals, units, ALL)

    def afresh(self, normals: Normals, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Estimate log likelihoods and their noise, from draws that are made given each point."""
        found, size = (
            np.empty((2, len(units), normals.means.shape[1])),
            self.fresh_size(len(units)),
        )
        for rows, _, log_weights, _ in fresh_draws(self.bank.proposals, normals, units, size, rng):
            log_likelihood, noise = split_half_mean(log_weights)
            found[:, units.searchsorted(rows)] = log_likelihood, np.nan_to_num(noise, nan=1.0)
        return found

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
        if (is_fresh := self.needs_fresh(normals, units)).any():
            size = 2 * _FEWEST_FRESH * self.fresh
            for rows, points, log_weights, standard in fresh_draws(
                proposals, normals.at(is_fresh), units, size, rng
            ):
                picks = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(-1)
                chosen, cells = (
                    (*np.indices(picks.shape), picks),
                    np.ix_(units.searchsorted(rows), is_fresh),
                )
                x[cells], z[cells] = points.x[chosen], standard[chosen]
                likelihood[cells] = points.likelihood[chosen]
        return x, z, likelihood
