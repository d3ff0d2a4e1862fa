"""Adaptive importance sampling in rounds, from any proposal that can be refitted between them.

The evidence is the mean of ``p(x) / q(x)`` over draws from a proposal q (Oh & Berger 1992). A good
proposal gets further batches of draws. A poor one is refitted and its draws are dropped, so that
adapting adds no bias.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import Cost, Estimate, Points, Reason, normalise
from pymc_theories.estimators.tails import pareto_k
from pymc_theories.estimators.weights import judge

_FULL_SAMPLE, _LEAST_SAMPLE, _SAMPLE_SECONDS = 1000, 150, 0.25
"""The effective sample also serves as posterior draws. It is full, if that takes no longer."""
_ARITHMETIC_ERROR = 1e-6
_MOST_BATCHES = 16
"""Beyond this many batches of one size, larger nets make better use of the points."""
_IMPROVING = 1.3
"""A proposal is still adapting while a round multiplies its efficiency by this."""
_SHARPER = 3
"""Where points are nearly free, the error is brought this many times below the tolerance."""
EFFICIENT, _NEAR_BEST = 0.5, 0.7
"""The efficiency at which a proposal is trusted as it stands, and at which no refit would help."""


@dataclass(frozen=True)
class Sample:
    """Weighted draws, in consecutive blocks that are independent. Later points may be dropped."""

    points: Points
    log_weights: np.ndarray
    missed: float = 0.0
    """A share of the mass that earlier points show to lie where these are too sparse."""

    def joined(self, other: Sample) -> Sample:
        """Add another batch. Its proposal may differ, since every weight has the same mean."""
        is_whole = len(self.points.x) == len(self.log_weights)
        points = Points.join([self.points, other.points]) if is_whole else self.points
        log_weights = np.r_[self.log_weights, other.log_weights]
        share = len(other.log_weights) / len(log_weights)
        return Sample(points, log_weights, other.missed * share**0.5)


class Proposal(Protocol):
    """A way to draw weighted points of one unit's posterior, whose mean weight is its evidence."""

    @property
    def cost(self) -> Cost:
        """What a weighted draw takes."""

    def weigh(self, rng: np.random.Generator, size: int) -> Sample:
        """Draw so many points, which is a power of two."""

    def refitted(self, sample: Sample, rng: np.random.Generator) -> Self:
        """Adapt to a sample."""


def least_sample(cost: Cost) -> float:
    """Give the effective sample that an estimate needs."""
    return float(np.clip(_SAMPLE_SECONDS / cost.point, _LEAST_SAMPLE, _FULL_SAMPLE))


def first_size(cost: Cost, dim: int) -> int:
    """Choose a first round that is enough if the proposal is good, and can refit it if not."""
    return _power_of_two(max(least_sample(cost) * (1.4 + dim / 24), 16 * dim))


def rounds(
    proposal: Proposal,
    rng: np.random.Generator,
    tolerance: float,
    size: int,
    first: Sample | None = None,
    spare: float = 0.0,
) -> Iterator[Estimate]:
    """Yield ever better estimates. None uses points that its proposal was fitted to.

    One that only just meets the tolerance gives way to larger rounds, for `spare` seconds.
    """
    sample, best, stalls, batches = first or proposal.weigh(rng, size), 0.0, 0, 1
    for count in itertools.count():
        least = least_sample(proposal.cost)
        estimate = judged(sample, least, batches)
        effective, efficiency = (
            estimate.diagnostics[x] for x in ("effective_sample", "efficiency")
        )
        if not count and efficiency < EFFICIENT:
            # The first proposal owes its shape to a search, whose blind spots its weights share.
            estimate = estimate.doubted(Reason.NOT_CONVERGED, "the proposal has yet to adapt")
        shortfall = min(max((estimate.se / tolerance) ** 2, least / effective, 1.0), size)
        stalls, best = 0 if efficiency > _IMPROVING * best else stalls + 1, max(best, efficiency)
        is_fit = estimate.doubt is None or (efficiency > EFFICIENT and effective < least)
        is_kept = is_fit and shortfall * batches < _MOST_BATCHES
        # While the proposal improves, its present shortfall says little about the last round's.
        growth = min(shortfall * (1 if is_fit else 2), 4 ** (1 + stalls)) * batches
        more = max((shortfall - 1) * batches, 1) if is_kept else growth
        if estimate.doubt is None and estimate.se <= tolerance:
            estimate = _sharpened(estimate, proposal, sample, rng, tolerance, spare)
        yield replace(estimate, needs=proposal.cost.of(size * more))
        if not np.isfinite(estimate.log_evidence):
            return
        if not is_kept or (efficiency < _NEAR_BEST and batches.bit_count() == 1 and shortfall > 2):
            proposal = proposal.refitted(sample, rng)
        if is_kept:
            sample, batches = sample.joined(proposal.weigh(rng, size)), batches + 1
            continue
        if efficiency < EFFICIENT and not stalls:
            size *= 2 if count else 1
        else:
            size = _power_of_two(size * batches * np.clip(shortfall / 2, 1 + bool(stalls), 4))
        sample, batches = proposal.weigh(rng, size), 1


def _sharpened(
    estimate: Estimate,
    proposal: Proposal,
    sample: Sample,
    rng: np.random.Generator,
    tolerance: float,
    spare: float,
) -> Estimate:
    """Draw larger rounds, until the error is well within the tolerance or the time is spent."""
    room, goal = spare / proposal.cost.point, tolerance / _SHARPER
    while estimate.se > goal and room >= 2 * (size := _power_of_two(len(sample.log_weights))):
        if estimate.se > 2 * goal or room < spare / proposal.cost.point:
            proposal = proposal.refitted(sample, rng)
        sample, room = proposal.weigh(rng, 2 * size), room - 2 * size
        found = judged(sample, least_sample(proposal.cost), 1)
        if found.doubt is not None or found.se > tolerance:
            return found  # It has met mass that the smaller round missed.
        estimate = found
    return estimate


def judged(sample: Sample, least: float, batches: int) -> Estimate:
    """Turn a sample into an estimate, with the doubt that its weights call for."""
    log_weights, size = sample.log_weights, len(sample.log_weights)
    blocks = sobol.REPLICATES * batches
    found = judge(log_weights, replicates=blocks, least_sample=least, missed=sample.missed)
    effective = float(found.effective_sample)
    tail = float(pareto_k(log_weights) if np.isnan(found.pareto_k) else found.pareto_k)
    estimate = Estimate(
        "importance",
        "estimate",
        float(found.log_mean),
        float(np.nan_to_num(np.hypot(found.se, _ARITHMETIC_ERROR), nan=np.inf)),
        sample.points,
        normalise(log_weights[: len(sample.points.x)]),
        {"effective_sample": effective, "efficiency": effective / size, "pareto_k": tail},
    )
    if found.sound:
        return estimate
    if effective < least:
        doubt = f"the importance weights leave an effective sample of {effective:.0f}"
        return estimate.doubted(Reason.SMALL_SAMPLE, doubt)
    if sample.missed > found.scatter:
        return estimate.doubted(Reason.MISSED_MASS, "the proposal misses a part of the posterior")
    doubt = f"the importance weights have a heavy tail (Pareto k {tail:.2f})"
    return estimate.doubted(Reason.HEAVY_TAIL, doubt)


def _power_of_two(least: float) -> int:
    return int(2 ** np.ceil(np.log2(least)))
