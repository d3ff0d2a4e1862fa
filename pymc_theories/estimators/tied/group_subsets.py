"""The evidence of some of a group's units, from the draws that served them all.

The weights leave out the other units' likelihoods. That gives the running totals, and
``p(unit | the others)`` as a ratio of two evidences.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from pymc_theories.estimators.base import log_mean_exp, normalise, replicate_error, usable
from pymc_theories.estimators.search.modes import Mode
from pymc_theories.estimators.tied.funnels import Funnelled
from pymc_theories.estimators.tied.group_importance import (
    UNIT_NOISE,
    UNITS_SHARE,
    GroupEstimate,
    GroupImportance,
    Weigh,
)
from pymc_theories.estimators.tied.unit_integrals import SharedSample
from pymc_theories.estimators.weights import Judgement, judge, missed_mass

_PROBES = 256
"""Draws from the group's prior, which look for mass that only some of the units allow."""
_BORROWED_NOISE = 0.04
"""The noise of one unit that is allowed where its draws were made for another posterior."""
_FRESH_NOISE = 0.2
"""And where they were made for each point, so that it averages out and shows in the weights."""
_TOLERANCE = 0.025
"""The error for which a subset's units are drawn again."""
_BLOCK_REACH = 12
"""Sets how many running totals one proposal is fitted to."""
_MOST_SPLITS = 8
"""How often a block's running totals are divided among narrower proposals."""
_MOST_LEFT_OUT = 16
"""The units that are left out by a proposal of their own, where the posterior's does not serve."""


@dataclass(frozen=True)
class Subsets:
    """A group, with the greatest `noise` at which one unit's draws still serve."""

    group: GroupImportance
    noise: float = _BORROWED_NOISE

    @cached_property
    def _probes(self) -> tuple[SharedSample, np.ndarray]:
        group = self.group
        points = group.prior.evaluate(group.prior.draw([group.rng], _PROBES))[0]
        log_ratio = usable(points.density - points.base)
        return SharedSample(points.x, log_ratio, group.surrogate(points.x, len(group))), points.base

    def _judged(
        self, sample: SharedSample, proposal: Funnelled, weigh: Weigh, is_in: np.ndarray
    ) -> tuple[Judgement, np.ndarray]:
        """Judge the weights for other sets of units, and say whether the units' draws serve them.

        `is_in` says which units each set holds.
        """
        log_weights, (probes, base) = weigh(sample), self._probes
        reach = base - proposal.log_density(probes.shared[None])[0]
        missed = missed_mass(log_mean_exp(log_weights), len(sample.shared), weigh(probes), reach)
        own = sample.noise * np.where(sample.is_fresh, self.noise / _FRESH_NOISE, 1)
        noise = normalise(log_weights).astype(np.float32) @ own.T.astype(np.float32)
        return judge(log_weights, missed=missed), (noise * is_in).max(1) < self.noise

    def _after(
        self, proposal: Funnelled, counts: np.ndarray, modes: Sequence[Mode]
    ) -> tuple[Funnelled, np.ndarray, np.ndarray]:
        """Adapt a proposal, and estimate the evidence of each of several numbers of units."""
        group, weigh = self.group, partial(SharedSample.after, counts=counts)
        proposal = group.adapted(proposal, counts, modes)
        sample = group.sample(
            proposal, max(group.net, min(2 * group.net, 128)), counts.max(), weigh
        )
        is_in = np.arange(counts.max()) < counts[:, None]
        judged, is_served = self._judged(sample, proposal, weigh, is_in)
        errors = np.where(judged.sound & is_served, judged.se, np.inf)
        return proposal, np.c_[judged.log_mean, errors], is_served

    def _redrawn(self, count: int, proposal: Funnelled) -> Subsets:
        """Focus the first units on their own posterior, and draw them again."""
        places = np.arange(len(self.group))
        group = self.group.moved(np.where(places < count, places, -1), self.group.rng)
        variance = UNITS_SHARE * _TOLERANCE**2 / count
        group.cohorts = [replace(x, variance=variance) for x in group.cohorts]
        group.settled(proposal, [], group.typical(proposal), [True] * len(group.cohorts))
        return Subsets(group, UNIT_NOISE)

    def left_out(self, total: GroupEstimate) -> np.ndarray:
        """Give log p(unit | all the others) and its error, or NaN where the weights fail."""
        sample, count = total.sample, len(self.group)
        # A unit that is noisy in the total passed there, and is no worse without another.
        allowed = min(self.noise + (sample.noise @ normalise(sample.whole())).max(), UNIT_NOISE)
        judged, is_served = replace(self, noise=allowed)._judged(
            sample, total.proposal, SharedSample.without_each, ~np.eye(count, dtype=bool)
        )
        whole = judge(sample.whole())
        shares = [np.exp(x.replicates - x.log_mean[..., None]) for x in (whole, judged)]
        errors = np.hypot(replicate_error(shares[0] - shares[1]), judged.unseen)
        found = np.c_[whole.log_mean - judged.log_mean, errors]
        found[is_unsound := ~(judged.sound & is_served)] = np.nan
        for i in np.flatnonzero(is_unsound)[:_MOST_LEFT_OUT]:
            others = Subsets(
                self.group.moved(np.r_[:i, -1, i : count - 1], self.group.rng), allowed
            )
            counts = np.array([count - 1])
            [(value, error)] = others._after(total.proposal, counts, [])[1]
            if not np.isfinite(error):
                proposal, modes = others.group.searched()
                [(value, error)] = others._after(proposal, counts, modes)[1]
            if np.isfinite(error):
                found[i] = total.log_evidence - value, np.hypot(total.se, error)
        return found

    def running(self, total: GroupEstimate) -> np.ndarray:
        """Estimate the evidence of the first one, two, ... units.

        Rows are value and error. The error is infinite where the weights are unsound.
        """
        group, probes, start = self.group, self._probes[0], 0
        rows, proposal = (
            np.empty((len(group), 2)),
            group.fitted(probes.shared, probes.log_ratio, 1, []),
        )
        # The early units may lead away from where all of them end.
        end = Mode.of_sample(total.sample.shared, normalise(total.sample.whole()))
        # With each unit, the posterior moves further the more parameters it has.
        growth = 1 + min(3, _BLOCK_REACH / group.prior.dim**1.5)
        while start < len(group):
            stop = min(max(int(start * growth), start + 1), len(group))
            waiting, widest, own = [np.arange(start + 1, stop + 1)], proposal, self
            for i, counts in enumerate(islice(waiting, _MOST_SPLITS)):
                ends = [end] * (i > 0 or stop == len(group))
                fitted, rows[counts - 1], is_served = own._after(widest, counts, ends)
                proposal, unsound = proposal if i else fitted, counts[np.isinf(rows[counts - 1, 1])]
                if own is self and not is_served.all():
                    own = self._redrawn(stop, fitted)
                    waiting.append(unsound)
                elif len(counts) > 1:
                    # The posterior may move too far within a block for one proposal to cover it.
                    waiting += [x for x in np.array_split(unsound, 2) if len(x)]
            start = stop
        return rows
