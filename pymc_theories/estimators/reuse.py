"""Each unit's likelihood of a group's parameters, from draws that all group points share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_theories.estimators.base import log_mean_exp, quartile_spread
from pymc_theories.estimators.sobol import REPLICATES
from pymc_theories.estimators.unit_draws import Draws, Normals, among, reweighted
from pymc_theories.estimators.unit_proposals import INFLATION, UnitProposals
from pymc_theories.estimators.weights import judge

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
_FEWEST_WITHIN = 4
"""The draws that a group's spread must be expected to span, for their noise to show."""
_FEWEST_FRESH = 8
"""The draws that are made given a group point, for each of a few units."""
_FEW_UNITS = 32
_ODD = 12.0
"""A unit whose variance is this many times the usual has a shape that its focus does not."""
_MOST_POOR, _FAR_OFF = 0.25, 8.0
"""If this share of the units is poor, or most have this much more variance than is wanted, it is
the group that their focus was fitted for that is wrong."""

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
        variances = variances_of(pilot, proposals.group, _PILOT_REPLICATES)
        return cls(proposals, [], sized(nets, variances, variance)).with_proposals(proposals, rng)

    def with_proposals(self, proposals: UnitProposals, rng: np.random.Generator) -> Self:
        """Take other proposals for the same units."""
        nets = np.full(len(self.nets), _ROUGH_NET)
        return replace(self, proposals=proposals, rough=proposals.draws(nets, 1, rng, 1))

    def draws(self, rng: np.random.Generator) -> list[Draws]:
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


def variances_of(draws: Sequence[Draws], normals: Normals, replicates: int) -> np.ndarray:
    """Measure how each unit's log likelihood, averaged over some points, varies by replicate."""
    units, points = np.arange(sum(len(x.units) for x in draws)), normals.means.shape[1]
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
    fresh
        How many times the usual number of draws is made given a group point.
    """

    bank: Bank
    draws: Sequence[Draws]
    normals: Callable[[np.ndarray], Normals]
    places: np.ndarray
    fresh: int = 1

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
        if proposals is self.bank.proposals:
            return self
        bank = self.bank.with_proposals(proposals, rng)
        return replace(self, bank=bank, draws=bank.draws(rng))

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
        normals = self._predicted(shared).at(np.zeros(REPLICATES, int))
        is_sound, unseen = np.ones(len(self.places), bool), np.zeros(len(self.places))
        for draws in among(self.draws, self.present):
            for rows, logits, _ in draws.logits(normals, ALL):
                judged = judge(logits.reshape(len(logits), -1).astype(float).clip(-1e6, None))
                is_sound[draws.units[rows]], unseen[draws.units[rows]] = judged.sound, judged.unseen
        return is_sound, unseen

    def variances(self, shared: np.ndarray) -> np.ndarray:
        """Measure each unit's variance in a replicate, at those points that reuse serves."""
        normals = self.normals(shared)
        served = np.flatnonzero(~self.is_narrow(normals, self.present))
        if not len(served):
            return np.zeros(len(self.places))
        found = np.nan_to_num(variances_of(self.draws, normals.at(served), REPLICATES), nan=1.0)
        return found * (len(served) / len(shared)) ** 2 * (self.places >= 0)

    def refocused(
        self, shared: np.ndarray, chosen: np.ndarray, is_hard: bool, rng: np.random.Generator
    ) -> Self:
        """Focus some units on the group that posterior draws give, and draw them again."""
        group = self._predicted(shared)
        group = replace(group, factors=group.factors * np.sqrt(INFLATION))
        bank = self.bank.with_proposals(
            self.bank.proposals.focused(group, rng, chosen, is_hard), rng
        )
        nets = bank.nets.copy()
        nets[chosen] = (nets[chosen] * (1 + is_hard)).clip(max=_LARGEST_NET)
        return replace(self, bank=bank).redrawn(nets, chosen, rng)

    def redrawn(self, nets: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> Self:
        """Draw some units again, with other nets."""
        is_new = np.isin(np.arange(len(nets)), chosen)
        new = self.bank.proposals.draws(nets * is_new, REPLICATES + 1, rng)
        bank = replace(self.bank, nets=np.where(is_new, nets, self.bank.nets))
        return replace(self, bank=bank, draws=[*among(self.draws, np.flatnonzero(~is_new)), *new])

    def reshaped(
        self, shared: np.ndarray, is_poor: np.ndarray, wanted: float, rng: np.random.Generator
    ) -> Self:
        """Refit the focus of the units that it does not suit, under some posterior draws.

        `wanted` is the variance that each unit may add to the log evidence.
        """
        units, variances = self.present, self.variances(shared) / REPLICATES
        if is_poor[units].mean() > _MOST_POOR or np.median(variances[units]) > _FAR_OFF * wanted:
            return self.refocused(shared, units, False, rng)
        sizes = variances * self.bank.nets**_CONVERGENCE
        is_odd = (sizes > _ODD * np.median(sizes[units])) & (variances > _ODD * wanted)
        hard = np.flatnonzero(is_poor | is_odd)
        return self.refocused(shared, hard, True, rng) if len(hard) else self

    def enlarged(self, shared: np.ndarray, wanted: float, rng: np.random.Generator) -> Self:
        """Give some units larger nets, if together they add more variance than is wanted."""
        units, variances, nets = self.present, self.variances(shared), self.bank.nets.copy()
        if variances[units].mean() <= REPLICATES * wanted:
            return self
        nets[units] = sized(nets[units], variances[units], wanted)
        larger = np.flatnonzero(nets > self.bank.nets)
        return self.redrawn(nets, larger, rng) if len(larger) else self

    def rough(self, shared: np.ndarray, units: np.ndarray, dtype: type) -> np.ndarray:
        """Give a likelihood that is smooth and quick, but blurs the smallest spreads."""
        normals, blur = self.normals(shared), self._blur
        factors, axes = normals.factors.copy(), np.arange(len(blur))
        squares = np.square(factors[..., axes, axes])
        factors[..., axes, axes] = np.sqrt(squares + blur / (1 + np.square(squares / blur)))
        blurred = replace(normals, factors=factors)
        return reweighted(self.bank.rough, blurred, units, slice(1), dtype)[0]

    def is_narrow(self, normals: Normals, units: np.ndarray) -> np.ndarray:
        """Find the points whose spreads are too small for reuse.

        Only the spare replicate decides, so the choice cannot bias the others.
        """
        widths = np.median(self.bank.proposals.widths, 0)
        shares = (normals.factors.diagonal(0, 2, 3).min(0) / widths).clip(max=1).prod(-1)
        is_narrow = shares * np.median(self.bank.nets) < _FEWEST_WITHIN
        if (is_open := ~is_narrow & (shares < 1)).any():
            watched = units[:: -(-len(units) // _WATCHED)]
            noise = reweighted(self.draws, normals.at(is_open), watched, _SPARE)[1].mean(0)
            is_narrow[is_open] = noise * max(len(units), _WATCHED) > QUIET
        return is_narrow & np.isfinite(normals.means).all((0, 2))

    def _fresh_size(self, units: int) -> int:
        return _FEWEST_FRESH * self.fresh * 2 ** int(np.log2(max(units / _FEW_UNITS, 1)) / 2 + 0.5)

    def reweighted(self, normals: Normals, units: np.ndarray) -> np.ndarray:
        """Estimate log likelihoods without bias, and their noise. Replicates take equal runs."""
        return reweighted(self.draws, normals, units, ALL)

    def afresh(self, normals: Normals, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Do the same with draws that are made given each point."""
        found, size = (
            np.empty((2, len(units), normals.means.shape[1])),
            self._fresh_size(len(units)),
        )
        for rows, _, log_weights, _ in self.bank.proposals.given(normals, units, size, rng):
            halves = log_mean_exp(log_weights.reshape(*log_weights.shape[:2], 2, -1))
            noise = np.nan_to_num(np.tanh(np.diff(halves)[..., 0] / 2) ** 2, nan=1.0)
            found[:, units.searchsorted(rows)] = log_mean_exp(halves), noise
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
        if (is_fresh := self.is_narrow(normals, units)).any():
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
