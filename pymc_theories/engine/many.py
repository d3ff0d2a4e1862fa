"""Fit thousands of variants of one model: roughly where that is sound, and in full elsewhere."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine import normaliser
from pymc_theories.engine.attempts import Attempt, exact, posterior_points
from pymc_theories.engine.fit import Fit, recorder
from pymc_theories.engine.problem import Problem
from pymc_theories.estimators.base import Effort, divided
from pymc_theories.estimators.rough import rough

MOST_DIMENSIONS = 20
_AUDITED = 4
_DRAWS = 100


def fit_many(
    problem: Problem,
    units: Sequence[int],
    rng: np.random.Generator,
    effort: Effort,
    names: Sequence[str] = (),
) -> list[Fit]:
    """Fit units roughly, if full fits of the first few agree. Keep draws of `names`."""

    def in_full(chosen: Sequence[int]) -> dict[int, Fit]:
        return {
            unit: fit.held_to(effort.tolerance)
            for batch in problem.batches(chosen)
            for unit, fit in zip(
                batch,
                problem.fit(
                    batch,
                    rng.spawn(len(batch)),
                    "auto",
                    effort,
                    recorder(names),
                    _DRAWS,
                    company=len(units),
                ),
                strict=True,
            )
        }

    fits = in_full(units[:_AUDITED])
    if (
        len(units) > _AUDITED
        and len(problem.parts) == 1
        and problem.parts[0].dim <= MOST_DIMENSIONS
    ):
        with np.errstate(all="ignore"):
            quick = _roughly(problem, units, rng, effort, names)
        if not any(
            abs(quick[unit].log_evidence - fit.log_evidence)
            > 5 * np.hypot(quick[unit].se, fit.se) + 0.05
            for unit, fit in fits.items()
            if unit in quick and np.isfinite(fit.log_evidence)
        ):
            fits = quick | fits
    fits |= in_full([unit for unit in units if unit not in fits])
    return [fits[unit] for unit in units]


def _attempts(
    density: Density, units: Sequence[int], rng: np.random.Generator, tolerance: float
) -> dict[int, Attempt]:
    found: dict[int, Attempt] = {}
    for batch in batched(units, max(2048 // (density.dim + 2) ** 2 * 4, 8), strict=False):
        some = density.take(list(batch)).non_centred()
        if not density.dim:
            found |= dict(zip(batch, exact(some), strict=True))
            continue
        for i, estimate in enumerate(rough(some, rng, tolerance)):
            if estimate is not None:
                found[batch[i]] = Attempt(some.take([i]), estimate)
    return found


def _roughly(
    problem: Problem,
    units: Sequence[int],
    rng: np.random.Generator,
    effort: Effort,
    names: Sequence[str],
) -> dict[int, Fit]:
    masses, prior = dict.fromkeys(units, (0.0, 0.0)), problem.prior
    if prior is not None and prior.template.varies(prior.terms.factors.values()):
        own = _attempts(prior, units, rng, effort.tolerance / 2)
        masses = {unit: (x.estimate.log_evidence, x.estimate.se) for unit, x in own.items()}
    elif prior is not None:
        # This one error is common to all the units, so it is made too small to matter.
        mass = normaliser.masses(
            prior.take([0]).unspent(), [rng], Effort(effort.tolerance / 20, effort.budget)
        )[0].estimate
        masses = dict.fromkeys(units, (mass.log_evidence, mass.se))
    share = effort.tolerance * (1 if prior is None else np.sqrt(3) / 2)
    fits = {}
    for unit, attempt in _attempts(problem.parts[0], list(masses), rng, share).items():
        estimate = attempt.estimate
        value, se = divided((estimate.log_evidence, estimate.se), masses[unit])
        kept = (
            recorder(names)(attempt.density, posterior_points(attempt, rng, _DRAWS), rng)
            if names
            else {}
        )
        fits[unit] = Fit(
            estimate.method,
            estimate.kind,
            value,
            se,
            draws=kept,
        )
    return fits
