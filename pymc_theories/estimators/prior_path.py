"""One likelihood's evidence under many priors, by importance sampling along a path of priors.

A draw's weight under one prior becomes its weight under another by the ratio of the two priors. So
a proposal is adapted only at a few *skeleton* priors (Buta & Doss 2011), and its fresh draws serve
every prior whose weights are nearly as even. They also place the next skeleton's proposal, so no
mode search is repeated. A *setting* is one prior, and the *anchor* is the one that was fitted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from pymc_theories.estimators.base import Points, effective_size, normalise, resample, usable
from pymc_theories.estimators.weights import judge

_FRONTIER = 0.3
"""The next skeleton is the furthest prior whose weights have this efficiency."""
_SERVED = 0.7
"""A skeleton serves the priors whose efficiency is at least this share of its own."""
_ADAPTED, _UNUSABLE = 0.25, 0.05
"""The efficiencies at which a proposal stops adapting, and below which it is then given up."""
_ADAPTATIONS = 8
"""Each moves a proposal by about two deviations."""
_LEAST_EFFICIENCY = 0.1
"""Weights are flattened to this efficiency before a proposal is fitted to them."""
_MOST_FAILURES = 2
"""After so many skeletons have failed, fits are likely to be quicker."""
_PILOT_UNITS = 16
"""The units whose weights choose the skeletons."""
_LEAST_SAMPLE = 50
"""Below the usual, since Sobol points are worth more than their effective sample says."""
_ROUNDS = 7
"""A unit that needs more rounds is better fitted."""
_CONVERGENCE = 1.5
"""The variance of scrambled Sobol draws falls as about this power of their number."""
_HARD = 6.0
"""A unit with so many times the median variance gets a mixture, in place of one Student."""
_COMPONENTS = (3, 6)
"""The size of that mixture in the second round, and in the later ones."""
_BLENDED = 4
"""A skeleton's proposal is fitted to the posteriors of so many of the settings that it serves."""
_KEPT = 1024
"""The points to which a unit's next mixture is fitted."""
_FAR = 2.0
"""A setting whose error is so many times the skeleton's own, and the aim, is left to another."""
_AIM, _ROOM = 0.75, 0.92
"""The shares of the tolerance that a round aims for, and that pass. The rest is for unseen mass."""
_UNSEEN = 64
"""A weight that is above the sample's size over this is too rare for the replicates to show."""
_HELD = 2**19
"""The weights that are judged at once."""


@dataclass(frozen=True)
class PathDraws:
    """Some units' points, with their log weights under the anchor's prior.

    Attributes
    ----------
    points
        With their densities under that prior.
    log_ratios
        From units and settings to each setting's log prior over the anchor's, at the points:
        ``(units, settings, points)``.
    """

    points: Points
    log_weights: np.ndarray
    log_ratios: Callable[[np.ndarray, np.ndarray], np.ndarray]

    @property
    def x(self) -> np.ndarray:
        """The positions, shaped ``(units, points, dim)``."""
        return self.points.x

    def at(self, units: np.ndarray, settings: Any) -> np.ndarray:
        """Give the log weights under some settings."""
        return usable(self.log_weights[units, None] + self.log_ratios(units, np.asarray(settings)))


class PathProposal(Protocol):
    """A proposal for each of some units."""

    @property
    def pilot(self) -> int:
        """How many draws it needs to adapt, which is a power of two."""

    @property
    def most(self) -> int:
        """Beyond so many draws a unit is better fitted."""

    def take(self, units: np.ndarray) -> Self:
        """Select units by position."""

    def refitted(
        self, x: np.ndarray, weights: np.ndarray, components: int, rng: np.random.Generator
    ) -> Self:
        """Adapt to weighted points."""

    def weigh(self, rng: np.random.Generator, size: int) -> PathDraws:
        """Draw in independent replicates."""

    def log_chance(self, points: Points, size: int) -> np.ndarray:
        """Give the log density at some points of what it gives for a `size`."""


@dataclass(frozen=True)
class _Source:
    """The proposal from which some units' estimates came, and its number of draws."""

    units: np.ndarray
    proposal: PathProposal
    size: int


def walk(
    proposal: PathProposal,
    posterior: PathDraws,
    settings: np.ndarray,
    tolerance: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give the log evidences and their errors, as ``(2, units, settings)``.

    The first setting is the anchor, of which `posterior` holds draws. The errors of a setting
    are infinite if it could not be brought near the tolerance.
    """
    units, places = np.arange(len(posterior.x)), np.arange(len(settings))
    found = np.stack([np.full((len(units), len(settings)), x) for x in (np.nan, np.inf)])
    # For each setting, the draws that suit it best so far.
    origins, reach = [(proposal, posterior)] * len(settings), np.zeros(len(settings))
    pending, skeleton, failures = places, 0, 0
    pilots, skeletons = list[PathDraws](), list[tuple[np.ndarray, list[_Source]]]()
    while True:
        proposal, draws = _adapted(*origins[skeleton], settings[skeleton], rng)
        efficiency = np.zeros(len(settings))
        efficiency[pending] = _efficiency(draws, settings[pending])
        served = np.array([skeleton])
        pilots.append(draws)
        if efficiency[skeleton] >= _UNUSABLE:
            served = pending[efficiency[pending] >= _SERVED * efficiency[skeleton]]
            estimates, batches = _estimates(
                proposal, draws, settings[served], settings[skeleton], tolerance, rng
            )
            is_good = np.linalg.norm(estimates[1], axis=0) <= tolerance
            found[..., served[is_good]] = estimates[..., is_good]
            skeletons.append((served[is_good], batches))
            served = served[is_good | (served == skeleton)]
        for i in np.flatnonzero(efficiency > reach).tolist():
            origins[i], reach[i] = (proposal, draws), efficiency[i]
        pending, failures = (
            np.setdiff1d(pending, served),
            failures + np.isinf(found[1, 0, skeleton]),
        )
        if not len(pending) or np.isinf(found[1, 0, 0]) or failures >= _MOST_FAILURES:
            break
        near = pending[reach[pending] >= _FRONTIER]
        skeleton = near[reach[near].argmin()] if len(near) else pending[reach[pending].argmax()]
    # One skeleton may have found a mode with mass under the priors of another, which lacks it.
    for served, batches in (x for x in skeletons if len(x[0])):
        for batch in batches:
            place = np.ix_(batch.units, served)
            unseen = [_unseen(batch, x, settings[served], found[0][place]) for x in pilots]
            found[1][place] = np.hypot(found[1][place], np.max(unseen, 0))
    return found


def _unseen(
    batch: _Source, probes: PathDraws, settings: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Find the error that a batch cannot show, from the weights that it would give other points."""
    points, found = probes.points[batch.units], np.empty(values.shape)
    own = points.density - batch.proposal.log_chance(points, batch.size)
    for some in np.array_split(np.arange(len(settings)), own.size * len(settings) // _HELD + 1):
        ratios = probes.log_ratios(batch.units, settings[some]) - values[:, some, None]
        shares = ratios + (own - np.log(batch.size))[:, None]
        unit, _, point = rare = np.nonzero(shares > -np.log(_UNSEEN))
        masses = probes.log_weights[batch.units[unit], point] + ratios[rare]
        variances = np.zeros(shares.shape[:2])
        np.add.at(variances, rare[:2], np.exp(usable(masses + np.minimum(shares[rare], 0))))
        found[:, some] = np.sqrt(variances / own.shape[1])
    return found


def _efficiency(draws: PathDraws, settings: np.ndarray) -> np.ndarray:
    """Give each setting's efficiency, averaged as the units' variances add."""
    pilot_units, size = np.arange(min(len(draws.x), _PILOT_UNITS)), draws.x.shape[1]
    found = []
    for some in np.array_split(settings, len(pilot_units) * size * len(settings) // _HELD + 1):
        log_weights = draws.at(pilot_units, some)
        sample = np.where(
            np.isfinite(log_weights).any(-1), effective_size(normalise(log_weights)), 0
        )
        found.append(1 / (size / sample).mean(0))
    return np.concatenate(found)


def _moderated(log_weights: np.ndarray) -> np.ndarray:
    """Lower the power of each unit's weights until they cannot collapse its proposal."""
    log_weights, size = log_weights.copy(), log_weights.shape[-1]
    least = np.minimum(_LEAST_EFFICIENCY * size, np.isfinite(log_weights).sum(-1) / 2)
    while (is_uneven := effective_size(weights := normalise(log_weights)) < least).any():
        log_weights[is_uneven] /= 2
    return weights


def _adapted(
    proposal: PathProposal, draws: PathDraws, setting: int, rng: np.random.Generator
) -> tuple[PathProposal, PathDraws]:
    log_weights = draws.at(units := np.arange(len(draws.x)), [setting])[:, 0]
    for _ in range(_ADAPTATIONS):
        proposal = proposal.refitted(draws.x, _moderated(log_weights), 1, rng)
        draws = proposal.weigh(rng, proposal.pilot)
        log_weights = draws.at(units, [setting])[:, 0]
        if effective_size(normalise(log_weights)).min() >= _ADAPTED * proposal.pilot:
            break
    return proposal, draws


def _estimates(
    proposal: PathProposal,
    draws: PathDraws,
    settings: np.ndarray,
    skeleton: int,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[_Source]]:
    """Estimate for the skeleton and some other settings, in rounds that each plan the next.

    If the error is too large, every unit draws afresh. Keeping the units whose errors came out
    small would keep low estimates, and over hundreds of units that bias passes the error.
    """
    chosen, kept = np.arange(len(draws.x)), np.arange(len(settings))
    found, batches = np.empty((2, len(chosen), len(settings))), list[_Source]()
    sizes, components = np.full(len(chosen), 2 * proposal.pilot), np.ones(len(chosen), int)
    history = list(zip(draws.x, _blended(draws, settings), strict=True))
    for count in range(_ROUNDS):
        for part in _alike(chosen, sizes, components):
            x, weights = map(np.stack, zip(*(history[i] for i in part.tolist()), strict=True))
            own = proposal.take(part).refitted(x, weights, components[part[0]], rng)
            batches.append(_Source(part, own, int(sizes[part[0]])))
            more = own.weigh(rng, batches[-1].size)
            found[:, part[:, None], kept] = _judged(more, settings[kept])
            for i, x, weights in zip(part, more.x, _blended(more, settings[kept]), strict=True):
                history[i] = x[resample(weights, _KEPT, rng)], np.ones(_KEPT)
        variance = np.square(found[1][:, kept])
        sound = np.where(np.isinf(variance), 0, variance)
        # A setting whose error is far above the skeleton's is served sooner as a skeleton itself.
        totals = sound.sum(0)
        is_near = totals <= _FAR**2 * max(tolerance**2, totals[settings[kept] == skeleton].item())
        found[1][:, kept[~is_near]] = np.inf
        kept, variance, sound = kept[is_near], variance[:, is_near], sound[:, is_near]
        is_unsound, worst = np.isinf(variance).any(1), variance.max(1)
        is_hard = is_unsound | (worst > _HARD * np.median(worst))
        components[is_hard] = _COMPONENTS[min(count, len(_COMPONENTS) - 1)]
        if sizes.min() == proposal.most:
            break
        if sound.sum(0).max() > (_ROOM * tolerance) ** 2:
            chosen = np.arange(len(sizes))
            sizes = _planned(sound, sizes, _AIM * tolerance, proposal.most)
        elif not len(chosen := np.flatnonzero(is_unsound)):
            break
        sizes[is_unsound] = np.minimum(2 * sizes[is_unsound], proposal.most)
    return found, _latest(batches)


def _alike(units: np.ndarray, sizes: np.ndarray, components: np.ndarray) -> Iterator[np.ndarray]:
    """Split units into batches that have one plan, and that fit in memory."""
    for size, count in np.unique(np.c_[sizes, components][units], axis=0):
        own = units[(sizes[units] == size) & (components[units] == count)]
        yield from np.array_split(own, min(len(own) * size // _HELD + 1, len(own)))


def _planned(variance: np.ndarray, sizes: np.ndarray, error: float, most: int) -> np.ndarray:
    """Allot draws, in powers of two, so that each setting's total error is forecast to be this."""
    need = sizes * (variance.max(1) / sizes) ** (1 / (1 + _CONVERGENCE))
    for scale in np.geomspace(sizes.min() / 2, most, 40):
        wanted = 2 ** np.round(np.log2(scale * need / need.mean()))
        planned = np.clip(wanted, sizes.min(), most).astype(int)
        if ((sizes / planned) ** _CONVERGENCE @ variance).max() <= error**2:
            break
    return planned


def _latest(batches: list[_Source]) -> list[_Source]:
    """Keep each unit in its last batch alone."""
    seen, kept = np.empty(0, int), []
    for batch in reversed(batches):
        if len(own := np.flatnonzero(~np.isin(batch.units, seen))):
            kept.append(_Source(batch.units[own], batch.proposal.take(own), batch.size))
        seen = np.union1d(seen, batch.units)
    return kept


def _blended(draws: PathDraws, settings: np.ndarray) -> np.ndarray:
    """Weigh points for the average of some settings' posteriors."""
    some = settings[:: -(-len(settings) // _BLENDED)]
    return _moderated(draws.at(np.arange(len(draws.x)), some)).mean(1)


def _judged(draws: PathDraws, settings: np.ndarray) -> np.ndarray:
    count, size = draws.log_weights.shape
    found, step = np.empty((2, count, len(settings))), max(_HELD // size, 1)
    for start in range(0, len(settings), step):
        some = slice(start, start + step)
        parts = min(count * len(settings[some]) // step + 1, count)
        for units in np.array_split(np.arange(count), parts):
            judged = judge(draws.at(units, settings[some]), least_sample=_LEAST_SAMPLE)
            found[:, units, some] = judged.log_mean, np.where(judged.sound, judged.se, np.inf)
    return found
