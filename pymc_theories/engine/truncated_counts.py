"""Sum out counts that have no upper bound, up to a ceiling that the posterior stays under."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.discrete import is_open_count
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.engine.attempts import Attempts, Estimator, posterior_points
from pymc_theories.engine.independent_blocks import fitted_apart
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators.base import Effort, NoEstimateError, Reason

_FEWEST = 8
"""Fewer counts than this cost less to sample than to sum."""
_CEILINGS = 31, 63, 127, 255
_DRAWS, _HEADROOM = 2048, 0.75
"""None of this many posterior draws may pass this share of the ceiling."""
_TESTS = 64
"""The draws, of the posterior and of the prior, at which a sum is tested against the longest."""
_LEAST_HELD = 0.99
"""The highest ceiling must hold this share of the counts' prior, since nothing above it is seen."""


@dataclass(frozen=True)
class TruncatedCounts(Estimator):
    """Runs other estimators on the truncated sum, as for an N-mixture model (Royle 2004)."""

    estimators: Sequence[Estimator]
    budget: float | None
    name: str = "summed counts"

    def declines(self, structure: Structure) -> Reason | None:
        """Take many counts, on which no continuous variable's prior depends."""
        checked = structure.density.audit
        states = {site.name for site in checked.sites if is_discrete(site.rv)}
        others = [site.rv for site in checked.sites if site.name not in states]
        is_many = len(_counts(structure.density)) >= _FEWEST
        is_last = is_many and states.isdisjoint(checked.graph.parents(*others))
        return None if is_last else Reason.NO_COUNTS

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit, under ever higher ceilings."""
        whole, effort = structure.density, Effort(tolerance, self.budget)

        @cache
        def cut(ceiling: int) -> Density:
            template = whole.template.take(whole.units)
            return summed(Density(template, whole.audit, whole.typical, ceiling))[0]

        for ceiling in _CEILINGS if cut(_CEILINGS[-1]).summation is not None else ():
            if not _has_room(density := cut(ceiling), rng):
                continue
            attempt = fitted_apart(
                density, self.estimators, whole, structure.total_units, rng, effort
            )
            x = posterior_points(attempt, rng, _DRAWS)
            if x[:, _counts(density)].max() > _HEADROOM * ceiling:
                continue
            top = cut(_CEILINGS[-1])
            x = top.adopt(attempt.density, rng.permutation(x)[None, :_TESTS, : density.dim])
            if not _holds_prior(top, x):
                break
            if _left_out(density, top, x, attempt.estimate.log_evidence, rng) < 1 / _DRAWS:
                # What lies beyond the ceiling is not summed, so even a plain sum is not exact.
                error = float(np.hypot(attempt.estimate.se, 1 / _DRAWS))
                estimate = replace(attempt.estimate, kind="estimate", se=error)
                yield replace(attempt, estimate=estimate, searched=True)
                return
        raise NoEstimateError("The latent counts are too large to sum out.", Reason.NO_COUNTS)


def _counts(density: Density) -> np.ndarray:
    return density.columns(lambda block: is_open_count(block.site))


def _has_room(density: Density, rng: np.random.Generator) -> bool:
    """Tell whether the data are possible under the ceiling, at some draws of the prior."""
    return bool(np.isfinite(density.evaluate(density.draw([rng], _TESTS)).density).any())


def _holds_prior(top: Density, x: np.ndarray) -> bool:
    """Tell whether the counts' prior lies under the highest ceiling, given some points."""
    held = top.changed(summation=replace(top.summation, base_terms=None))  # type: ignore[type-var]
    whole = top.evaluate(x).base if top.dim else 0.0
    return bool(np.exp(held.evaluate(x).base - whole).mean() >= _LEAST_HELD)


def _left_out(
    density: Density, top: Density, x: np.ndarray, log_evidence: float, rng: np.random.Generator
) -> float:
    """Estimate the share of the mass between two ceilings, which may be a mode of its own.

    It is sought at posterior points, and at prior draws, where it may need other parameters.
    """
    near = np.expm1(top.evaluate(x).density - density.evaluate(x).density).mean()
    low, high = density.evaluate(x := density.draw([rng], _TESTS)), top.evaluate(x)
    more, less = (np.exp(y.density - low.base - log_evidence) for y in (high, low))
    return float(np.maximum(near, np.nan_to_num(more - less).mean()))
