"""Hierarchical importance sampling for many units at once, where the effects are Gaussian.

The hyperparameters come from a Student mixture, and the effects from their exact conditional. A
unit whose weights show that its effects are not Gaussian gets no estimate here.
"""

from dataclasses import replace

import numpy as np

from pymc_theories.estimators import importance
from pymc_theories.estimators.adaptive import Adaptive
from pymc_theories.estimators.base import Estimate, Points, normalise
from pymc_theories.estimators.hierarchy.marginal import Marginal
from pymc_theories.estimators.importance import Sample
from pymc_theories.estimators.search.batched_modes import sole_modes
from pymc_theories.estimators.search.modes import ModeSearch
from pymc_theories.estimators.search.multistart import shoulders_of
from pymc_theories.estimators.weights import LEAST_SAMPLE, judge

_NETS = (16, 16, 32, 64, 128)
"""The points of each replicate, in each round. The first can just hold the least sample twice."""
_MOST_BEND = 1e-3
"""The mean gap in nats between the true weights and Laplace's that rounding can explain."""
_EXACT_DRAWS = 128
"""The draws that check, and stand for, a posterior that is Gaussian throughout."""


def estimates(
    target: Marginal, rng: np.random.Generator, tolerance: float, search: ModeSearch
) -> dict[int, Estimate]:
    """Estimate for the units that have one mode and sound weights. The points are whole ones."""
    if not target.dim:
        return _exact(target, rng)
    modes = sole_modes(target, rng, search)
    extra = shoulders_of(target.take(list(modes)), list(modes.values())) if modes else []
    proposals = {
        unit: Adaptive.around(target.take([unit]), [mode], own)
        for (unit, mode), own in zip(modes.items(), extra, strict=True)
    }
    found = {}
    for count, net in enumerate(_NETS):
        if not proposals:
            break
        x = np.vstack([own.fitted.sobol_sample(rng, net) for own in proposals.values()])
        whole, unbiased, laplace = target.take(list(proposals)).completed(x, rng)
        left = {}
        for i, (unit, proposal) in enumerate(proposals.items()):
            sample = proposal.sample_at(replace(whole[i], x=x[i], density=unbiased[i]))
            if not _is_gaussian(sample.log_weights, unbiased[i], laplace[i]):
                continue
            if estimate := _accepted(sample, whole[i], tolerance, is_first=not count):
                found[unit] = estimate
            elif count < len(_NETS) - 1:
                left[unit] = proposal.refitted(sample, rng)
        proposals = left
    return found


def _accepted(sample: Sample, points: Points, tolerance: float, is_first: bool) -> Estimate | None:
    """Hold a sample to the rules of `importance.rounds`."""
    found = judge(sample.log_weights, least_sample=LEAST_SAMPLE, missed=sample.missed)
    is_adapted = not is_first or found.effective_sample >= importance.EFFICIENT * len(points.x)
    if not (found.sound and is_adapted and found.se <= tolerance):
        return None
    # The copy lets go of the other units' points.
    kept, weights = points[np.arange(len(points.x))], normalise(sample.log_weights)
    return Estimate("importance", "estimate", float(found.log_mean), float(found.se), kept, weights)


def _is_gaussian(log_weights: np.ndarray, unbiased: np.ndarray, laplace: np.ndarray) -> bool:
    """Tell whether Laplace's method, on which the mode search relied, is exact for this unit."""
    weights = normalise(log_weights)
    gaps = np.where(weights > 0, abs(unbiased - laplace), 0.0)
    is_cut = (np.isfinite(laplace) & (laplace > np.max(unbiased) - 10) & np.isinf(unbiased)).any()
    return bool(np.isfinite(log_weights).any() and weights @ gaps < _MOST_BEND and not is_cut)


def _exact(target: Marginal, rng: np.random.Generator) -> dict[int, Estimate]:
    whole, unbiased, laplace = target.completed(np.empty((len(target), _EXACT_DRAWS, 0)), rng)
    weights, gaps = np.full(_EXACT_DRAWS, 1 / _EXACT_DRAWS), abs(unbiased - laplace).max(1)
    return {
        i: Estimate("importance", "estimate", laplace[i, 0], gaps[i], whole[i], weights)
        for i in np.flatnonzero(gaps < _MOST_BEND).tolist()
    }
