"""Check each estimate against the other estimators' values and best points.

An estimate that misses a mode is too low, never too high. So any precise one is a lower bound for
the rest, and any point of high likelihood is a start for a search for modes that they missed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_theories.density.target import Density
from pymc_theories.engine.attempts import Attempt, Attempts
from pymc_theories.engine.structure import Structure
from pymc_theories.estimators import importance
from pymc_theories.estimators.adaptive import Adaptive
from pymc_theories.estimators.base import Reason, resample
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.search.modes import ModeSearch, missed_modes, unaccounted

_PARTICLES = 2048
"""The draws that stand for an estimate's mass in the search that checks it."""
_MOST_SEARCHED = 256
"""The optimiser is quadratic in the dimension. Beyond this, the estimators' own starts must do."""
_TRUSTED_ERROR = 0.25
"""An estimate with an error under this is a fair lower bound, even if it is not accepted."""
_ERRORS = 4
"""The standard errors by which two estimates may differ by chance."""

type Recovery = Callable[[], Attempts]
"""Importance sampling from an estimate's draws and from the modes that it left out."""


@dataclass
class MassCheck:
    """The highest lower bound on one unit's evidence, and the best points, of all its attempts."""

    structure: Structure
    rng: np.random.Generator
    tolerance: float
    floor: float = -np.inf
    seen: dict[int, tuple[Density, np.ndarray]] = field(default_factory=dict)
    searched: set[int] = field(default_factory=set)

    def checked(self, attempt: Attempt) -> tuple[Attempt, Recovery | None]:
        """Doubt an estimate that lies well below another, or that leaves out a mode."""
        density, estimate = attempt.density, attempt.estimate
        if estimate.kind != "estimate" or not np.isfinite(estimate.log_evidence):
            return attempt, None
        if (gap := self.floor - estimate.log_evidence) > _ERRORS * estimate.se:
            doubt = f"an independent estimate was {gap:.2g} nats higher"
            attempt = replace(attempt, estimate=estimate.doubted(Reason.MISSED_MASS, doubt))
        if estimate.se < _TRUSTED_ERROR and estimate.method != "bridge":
            self.floor = max(self.floor, estimate.log_evidence - (_ERRORS + 1) * estimate.se)
        if estimate.method == "count":
            return attempt, None
        others = [
            x for key, x in self.seen.items() if key != id(density) and x[0].dim == density.dim
        ]
        fits = np.where(estimate.weights > 0, estimate.points.likelihood, -np.inf)
        self.seen[id(density)] = density, estimate.points.x[None, [fits.argmax()]]
        is_final = attempt.rank <= (False, self.tolerance)
        # A slow sampler is searched early too, so that it does not polish a wrong answer.
        is_first = estimate.se < _TRUSTED_ERROR and id(density) not in self.searched
        is_due = is_final and bool(others) if attempt.searched else is_final or is_first
        if not is_due or density.dim > _MOST_SEARCHED:
            return attempt, None
        self.searched.add(id(density))
        return self._searched(attempt, [density.adopt(*x) for x in others])

    def _searched(
        self, attempt: Attempt, seen: list[np.ndarray]
    ) -> tuple[Attempt, Recovery | None]:
        density, estimate, [rng] = attempt.density, attempt.estimate, self.rng.spawn(1)
        particles = estimate.points[resample(estimate.weights, _PARTICLES, rng)]
        overall = mixture.fit(particles.x[None], np.ones((1, _PARTICLES)), 1, [rng], density.levels)
        search, total = self.structure.search, estimate.log_evidence
        if attempt.searched:
            search = ModeSearch(starts=1, runs=1, exact=search.exact, from_likelihood=False)
        starts = np.concatenate(seen, 1) if seen else None
        [modes] = missed_modes(
            density, [rng], particles[None], np.array([total]), overall, search, starts
        )
        lost = np.logaddexp(0, unaccounted(density, rng, estimate, modes) - total)
        if not lost > estimate.se:
            return attempt, None

        def recovery() -> Attempts:
            proposal = Adaptive.start(density, overall, total, modes, (4, 8), particles)
            size = importance.first_size(density.cost, density.dim)
            for found in importance.rounds(proposal, rng, self.tolerance, size):
                yield Attempt(density, found, searched=True)

        self.floor = max(self.floor, total + lost / 2)
        doubt = f"it leaves out a mode that adds at least {lost:.3g} nats"
        estimate = replace(estimate, doubt=doubt, reason=Reason.MISSED_MASS)
        return replace(attempt, estimate=estimate), recovery
