"""Turn one unit's accepted attempt into its final result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_theories.density.audit import Prior
from pymc_theories.density.draws import variables_at
from pymc_theories.density.target import Density
from pymc_theories.engine import schedule
from pymc_theories.engine.attempts import Attempt, posterior_points
from pymc_theories.engine.float_limits import edge_doubt
from pymc_theories.estimators.base import (
    Estimate,
    Kind,
    NowhereError,
    divided,
    effective_size,
)

_UNBOUNDED = 1e30
"""A coordinate that reaches this far has an improper posterior."""

type Recorder = Callable[[Density, np.ndarray, np.random.Generator], Mapping[str, np.ndarray]]
"""Chooses what to keep from a unit's posterior points."""


def recorder(names: Sequence[str]) -> Recorder:
    """Keep some named variables."""
    return lambda density, x, rng: variables_at(density, x, names, rng)


@dataclass(frozen=True)
class Fit:
    """One unit's final result: its accepted or best attempt, divided by the prior's mass.

    It holds only plain numbers and arrays, so that workers can return it and checkpoints store it.
    """

    method: str
    kind: Kind
    log_evidence: float = np.nan
    se: float = np.nan
    accuracy: float = np.nan
    accuracy_se: float = np.nan
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    doubt: str | None = None
    draws: Mapping[str, np.ndarray] = field(default_factory=dict)
    attempts: Sequence[schedule.Row] = ()

    def held_to(self, tolerance: float) -> Fit:
        """Doubt the fit if its error is above a tolerance."""
        if self.doubt is not None or self.se <= tolerance:
            return self
        return replace(
            self, doubt=f"its error of {self.se:.2g} is above the {tolerance:.2g} needed"
        )


def finished(
    attempt: Attempt, mass: Estimate | None, rng: np.random.Generator, record: Recorder, draws: int
) -> Fit:
    """Divide an estimate by its prior's mass, check its edges, and keep its draws."""
    estimate, density = attempt.estimate, attempt.density
    spent, density = float(density.spent[0]), density.unspent()
    attempt = replace(attempt, density=density)
    log_evidence, se = float(estimate.log_evidence), float(estimate.se)
    kind, doubt = estimate.kind, estimate.doubt
    diagnostics = {**estimate.diagnostics, "evaluations": spent}
    if log_evidence == -np.inf:
        if kind != "exact":
            return Fit(estimate.method, kind, diagnostics=diagnostics, doubt=str(NowhereError()))
        return Fit(estimate.method, kind, -np.inf, 0.0, -np.inf, 0.0, diagnostics)
    if mass is not None:
        log_evidence, se = divided((log_evidence, se), (mass.log_evidence, mass.se)).tolist()
        kind = mass.kind if kind == "exact" else kind
        doubt = doubt or (mass.doubt and f"for the prior's mass, {mass.doubt}")
        diagnostics["log_prior_mass"] = mass.log_evidence
    weights = estimate.weights
    likelihood = np.where(weights > 0, estimate.points.likelihood, 0.0)
    accuracy = float(weights @ likelihood)
    sample = min(effective_size(weights), estimate.diagnostics.get("effective_sample", np.inf))
    accuracy_se = float(np.sqrt(weights @ np.square(likelihood - accuracy) / sample))
    x = posterior_points(attempt, rng, draws)
    doubt = doubt or edge_doubt(density, x)
    for name in density.audit.named(Prior.IMPROPER):
        if np.abs(x[:, density.layout[name]]).max() > _UNBOUNDED:
            doubt = f"the data do not pin down {name!r}, whose prior is improper"
    kept = record(density, x, rng)
    return Fit(
        estimate.method, kind, log_evidence, se, accuracy, accuracy_se, diagnostics, doubt, kept
    )
