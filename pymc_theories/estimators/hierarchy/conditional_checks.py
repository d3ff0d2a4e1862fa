"""Check that, given the hyperparameters, the rest has no mass that its proposal would miss.

Under a heavy-tailed prior an effect can have a long tail, or two peaks: one shrunk to the group,
and one at its data. Importance weights cannot show either.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_theories.estimators.base import (
    GRADIENT_COST,
    NoEstimateError,
    Reason,
    log_mean_exp,
    quartile_spread,
)
from pymc_theories.estimators.hierarchy.conditional import Conditional, Gaussians
from pymc_theories.estimators.hmc import Chains
from pymc_theories.estimators.proposals.warp import Warp
from pymc_theories.estimators.proposals.whitening import LowRankGaussian
from pymc_theories.estimators.search.modes import NEGLIGIBLE
from pymc_theories.estimators.weights import SPARSE

_FURTHEST = 100.0
"""Searches start up to this many of the prior's deviations out, where a heavy tail is flat."""
_APART, _TRACED = 2.0, 9.0
"""How many deviations from the usual peak another is distinct, and beyond what tracing resolves."""
_LOSS = 3.0
"""A peak that loses fewer nats than this for each moved coordinate may hide one that matters."""
_MOST_SWAPS = 64
_CANDIDATES, _TRANSITIONS, _SECONDS = 4, 12, 0.15
"""Each chain starts at one of some draws, and makes some transitions. All take about so long."""


def check_one_peak(conditional: Conditional, outer: np.ndarray, rng: np.random.Generator) -> None:
    """Refuse unless searches from far and near end where the usual one does, at some outer points.

    Raises
    ------
    NoEstimateError
        If the usual search finds no peak, or another finds one that has mass.
    """
    usual = conditional.gaussians(outer, 1e-4)
    if usual.converged.mean() < 0.5:
        raise NoEstimateError("Newton's method found no peak.", Reason.NO_PEAK)
    if conditional.is_gaussian:
        return
    scale = quartile_spread(conditional.target.draw([rng], 64)[0][:, conditional.inner])[1]
    distances = rng.permutation(np.geomspace(1, _FURTHEST, len(outer)))[:, None]
    offsets = distances * np.minimum(scale, 3) * rng.choice([-1, 1], usual.mean.shape)
    other = conditional.gaussians(outer, 1e-4, conditional.start + offsets)
    for i in np.flatnonzero(other.converged & usual.converged).tolist():
        if _has_mass(conditional, outer[i], usual, other, i):
            raise NoEstimateError(
                "Given the hyperparameters, the rest has several peaks.", Reason.SEVERAL_PEAKS
            )


def _has_mass(
    conditional: Conditional, outer: np.ndarray, usual: Gaussians, other: Gaussians, i: int
) -> bool:
    """Weigh another peak as a whole, and with each coordinate that differs moved by itself."""
    gaps = abs(other.mean[i] - usual.mean[i]) / np.minimum(usual.widths[i], other.widths[i])
    moved = np.flatnonzero(gaps > (_TRACED if conditional.is_traced else _APART))
    if not len(moved):
        return False
    masses = [x.logp[i] + x.factors.log_volume[i] for x in (usual, other)]
    some = moved[:: len(moved) // _MOST_SWAPS + 1]
    swaps = np.tile(usual.mean[i], (len(some), 1))
    swaps[range(len(some)), some] = other.mean[i, some]
    logps = conditional.target.evaluate(conditional.points(outer[None], swaps[None])).density[0]
    each = logps - usual.logp[i] + np.log(other.widths[i, some] / usual.widths[i, some])
    whole = masses[1] - masses[0] + _LOSS * (len(moved) - 1)
    return bool(max(each.max(), whole) > NEGLIGIBLE)


@dataclass(frozen=True)
class _Normalised:
    """The inner density at some outer points, where its proposal is a standard normal."""

    conditional: Conditional
    warp: Warp
    outer: np.ndarray
    peaks: Gaussians

    def gradient(self, u: np.ndarray, value: bool = True) -> tuple[np.ndarray, np.ndarray]:
        normal, factors = u.reshape(len(self.outer), -1, u.shape[-1]), self.peaks.factors
        z, log_jacobian = self.warp(normal)
        x = self.peaks.mean[:, None] + factors.colour(z)
        logps, slopes = self.conditional.slopes(self.outer, x, value)
        slopes = self.warp.pull_back(normal, factors.whiten(slopes))
        return (logps + log_jacobian).reshape(u.shape[:2]), slopes.reshape(u.shape)


def unreached(
    conditional: Conditional, warp: Warp, outer: np.ndarray, draws: int, rng: np.random.Generator
) -> float:
    """Find the share of the mass that so many `draws` would not visit, by Markov chains."""
    size = len(conditional.inner)
    step, seconds = size**-0.25, conditional.target.cost.point * GRADIENT_COST
    affordable = _SECONDS * step / (2 * _TRANSITIONS * seconds)
    outer = outer[:: int(np.clip(len(outer) / affordable, 1, len(outer) // 4))]
    target: Any = _Normalised(conditional, warp, outer, conditional.gaussians(outer))
    count = len(outer) * int(np.clip(affordable / len(outer), 1, 16))

    u = rng.standard_normal((count, _CANDIDATES, size))
    first = target.gradient(u)[0] + np.square(u).sum(-1) / 2
    typical = np.repeat(log_mean_exp(first.reshape(len(outer), -1)), count // len(outer))
    chains = Chains.start(target, u[range(count), (first + rng.gumbel(size=first.shape)).argmax(1)])
    metric = LowRankGaussian.diagonal(np.zeros(size), np.ones(size))
    chains, ratios = replace(chains, metric=metric, step=np.array(step), duration=2.0), []
    for _ in range(_TRANSITIONS):
        chains = chains.sample(rng, 1)[0]
        ratios.append(chains.value + np.square(chains.x).sum(-1) / 2 - typical)
    shares = np.mean(np.array(ratios[_TRANSITIONS // 3 :]) > np.log(draws / SPARSE), 0)
    # Where there are few chains, one excursion of one of them would pass for a large share.
    return float(np.sort(shares)[:-1].mean())
