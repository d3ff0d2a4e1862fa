"""Fit the units of one template by a chosen method, under the normalised prior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, toposort

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.batched import SamplerError, is_dense
from pymc_theories.density.draws import variables_at
from pymc_theories.density.expressions import untraced
from pymc_theories.density.impossible import is_impossible
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.errors import InvalidModelError, check_choice, quoted
from pymc_theories.estimators import gaussian
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    Kind,
    NoEstimateError,
    NowhereError,
    Streams,
    effective_size,
    resample,
)
from pymc_theories.evidence import escalation, normaliser, routes, searches
from pymc_theories.evidence.edges import edge_doubt
from pymc_theories.evidence.routes import Attempt, Route

Method = Literal["auto", "smc", "bridge", "laplace", "advi", "fullrank_advi"]
GAUSSIAN_METHODS = ("laplace", "advi", "fullrank_advi")
DEFAULT_BUDGET = 50_000_000
_BATCH_COORDINATES = 512
GAPS = "has missing values (NaN) among its predictors. Fill them in, or drop those rows."

type Given = Callable[[Density, np.random.Generator, Effort], Attempt]
"""Makes an estimate from a fit that the user already has."""
type Recorder = Callable[[Density, np.ndarray, np.random.Generator], Mapping[str, np.ndarray]]
"""Chooses what to keep from a unit's posterior points."""


def recorder(names: Sequence[str]) -> Recorder:
    """Keep some named variables."""
    return lambda density, x, rng: variables_at(density, x, names, rng)


def check_settings(method: str, tolerance: float = 1.0, budget: float = 1.0) -> None:
    """Refuse a method, tolerance or budget that makes no sense."""
    check_choice("method", method, get_args(Method))
    for name, value in (("tolerance", tolerance), ("budget", budget)):
        if not (isinstance(value, Real) and value > 0):
            raise ValueError(f"{name} must be a number above zero, not {value!r}.")


@dataclass(frozen=True)
class Fit:
    """One unit's evidence, as plain numbers and arrays."""

    method: str
    kind: Kind
    log_evidence: float = np.nan
    se: float = np.nan
    accuracy: float = np.nan
    accuracy_se: float = np.nan
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    doubt: str | None = None
    draws: Mapping[str, np.ndarray] = field(default_factory=dict)

    def held_to(self, tolerance: float) -> Fit:
        """Doubt the fit if its error is above a tolerance."""
        if self.doubt is not None or self.se <= tolerance:
            return self
        return replace(
            self, doubt=f"its error of {self.se:.2g} is above the {tolerance:.2g} needed"
        )


class Problem:
    """A template's audited density, and that of its prior if it needs normalising.

    Making one raises every error about the model, so that none waits until after a long run.
    """

    def __init__(
        self,
        template: Template,
        checked: Audit,
        method: str = "auto",
        typical: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._arguments = template, checked, method, typical
        with np.errstate(all="ignore"), untraced():
            self.density = Density(template, checked, typical)
            _check_priors(self.density)
            self.parts = summed(self.density)
            self.prior = normaliser.prior_density(self.density)
            if any(self.density.terms.parts[-1]):
                normaliser.check_tails(self.density, "posterior")
        self.check_method(method)

    def check_method(self, method: str) -> None:
        """Refuse a method that cannot fit this model."""
        checked = self.density.audit
        if method in GAUSSIAN_METHODS and not all(part.is_smooth for part in self.parts):
            discrete = (site.name for site in checked.sites if is_discrete(site.rv))
            raise InvalidModelError(
                f"method={method!r} needs continuous parameters, and {quoted(discrete)} has too "
                "many states to sum out. Use method='auto'."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker compiles for itself. Listing the nodes first keeps pickle's recursion shallow.
        graphs = self._arguments[0].graph, self._arguments[1].graph
        nodes = list(toposort([x for graph in graphs for x in graph.variables()]))
        return _unpickled, (nodes, *self._arguments)

    def with_data(self, rows: Sequence[Sequence[np.ndarray]], like: Sequence[int]) -> Problem:
        """Take other rows of data, without building the density again."""
        other, template = object.__new__(Problem), replace(self.density.template, data=rows)
        other._arguments = (template, *self._arguments[1:])
        other.density = self.density.with_data(template, like)
        other.prior = None if self.prior is None else self.prior.with_data(template, like)
        with np.errstate(all="ignore"):
            other.parts = summed(other.density)
        return other

    def unit_with_gaps(self) -> int | None:
        """Find a unit whose data hold a NaN that makes its likelihood NaN everywhere."""
        template = self.density.template
        leaves = (
            x.data
            for x in ancestors(self.density.terms.factors.values())
            if isinstance(x, Constant) and is_dense(x)
        )
        in_all = any(np.isnan(x).any() for x in leaves)
        for unit, row in enumerate(template.data):
            if in_all or any(np.isnan(x).any() for x in row):
                alone = self.density.take([unit])
                with np.errstate(all="ignore"):
                    if np.isneginf(
                        alone.evaluate(alone.draw([np.random.default_rng(0)], 64)).density
                    ).all():
                        return unit
        return None

    def batches(self, units: Sequence[int]) -> Iterator[list[int]]:
        """Split units into batches that share their coordinates and fit in memory."""
        size = 1 if len(self.parts) > 1 else max(_BATCH_COORDINATES // (self.parts[0].dim + 4), 1)
        return (list(units[i : i + size]) for i in range(0, len(units), size))

    def fit(
        self,
        units: list[int],
        rngs: Streams,
        method: str,
        effort: Effort,
        record: Recorder,
        draws: int,
        *,
        search: int = 1,
        patient: bool = True,
        given: Given | None = None,
    ) -> list[Fit]:
        """Fit one batch. Unless `patient`, a unit stops after its first few cheap attempts."""
        density = self.parts[units[0]] if len(self.parts) > 1 else self.parts[0].take(units)
        density = density.unspent()
        with np.errstate(all="ignore"):
            masses: Sequence[Attempt | None] = [None] * len(units)
            if self.prior is not None:
                share = Effort(effort.tolerance / 2, effort.budget)
                masses = normaliser.masses(self.prior.take(units).unspent(), rngs, share)
                effort = Effort(effort.tolerance * np.sqrt(3) / 2, effort.budget)
            outcomes = _estimates(density, rngs, method, effort, search, patient, given)
            return [
                outcome
                if isinstance(outcome, Fit)
                else _finish(outcome, mass.estimate if mass else None, rng, record, draws)
                for outcome, mass, rng in zip(outcomes, masses, rngs, strict=True)
            ]


def _check_priors(density: Density) -> None:
    """Refuse a proper prior that, in some unit, has no density at its own draws."""
    names = density.audit.named(Prior.PROPER)
    varies = density.template.varies(density.audit.graph.latent[name] for name in names)
    for unit in (density.take([i]) for i in range(len(density) if varies else 1)):
        x = np.zeros((1, 2, density.dim))
        with suppress(SamplerError):  # It may refuse the parameters that are at fault.
            x = np.hstack([x, unit.draw([np.random.default_rng(0)], 30)])
        values = unit.run("priors", lambda: [density.terms.total([name]) for name in names], x)
        for name, value in zip(names, values, strict=True):
            if not np.isfinite(value).any():
                raise InvalidModelError(
                    f"The prior of {name!r} has no density anywhere. Check its parameters: a "
                    "scale must be above zero, and none may be NaN."
                )


def _unpickled(nodes: object, *arguments: Any) -> Problem:
    return Problem(*arguments)


def _estimates(
    density: Density,
    rngs: Streams,
    method: str,
    effort: Effort,
    search: int,
    patient: bool,
    given: Given | None,
) -> Iterator[Attempt | Fit]:
    """Yield each unit's final attempt, or its fit if it has no posterior."""
    if density.dim == 0:
        yield from routes.exact(density)
        return
    automatic = escalation.auto(density, rngs, effort, search, patient) if method == "auto" else []
    for i, rng in enumerate(rngs):
        unit = density.take([i])
        try:
            if (patient or method != "auto") and _is_ruled_out(unit):
                yield Fit("exact", "exact", -np.inf, 0.0, -np.inf, 0.0)
                continue
            if given is not None:
                route = iter([given(unit, rng, effort)])
            else:
                route = automatic[i] if automatic else _route(unit, rng, method, effort)
            if method not in GAUSSIAN_METHODS:
                # A user's draws decide what error can be reached.
                wanted = effort if given is None else replace(effort, tolerance=np.inf)
                route = searches.accounted(route, rng, wanted, recover=bool(automatic))
            yield routes.settle(route, effort)
        except NoEstimateError as error:
            yield Fit(method, "estimate", doubt=str(error))


def _is_ruled_out(unit: Density) -> bool:
    """Tell whether the data are proved impossible. A few draws mostly show that they are not."""
    points = unit.evaluate(unit.draw([np.random.default_rng(0)], 8))
    return not np.isfinite(points.density).any() and is_impossible(unit)


def _route(unit: Density, rng: np.random.Generator, method: str, effort: Effort) -> Route:
    if method == "smc":
        yield from routes.by_smc(unit, rng, effort)
    elif method == "bridge":
        yield from routes.by_bridge(unit, rng, effort)
    elif method == "laplace":
        yield Attempt(unit, gaussian.laplace(unit, rng))
    else:
        yield Attempt(unit, gaussian.advi(unit, rng, method, effort))


def posterior_points(attempt: Attempt, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Choose equally weighted points, with every coordinate filled in."""
    estimate = attempt.estimate
    order = np.arange(len(estimate.weights))
    if estimate.method != "bridge":  # Chains keep their order, and with it their autocorrelation.
        rng.shuffle(order)
    # Repeats stay side by side, so that ArviZ's effective sample size counts them.
    x = estimate.points.x[order[resample(estimate.weights[order], draws, rng)]]
    return attempt.density.completed(x[None], rng)[0]


def _finish(
    attempt: Attempt, mass: Estimate | None, rng: np.random.Generator, record: Recorder, draws: int
) -> Fit:
    estimate, density = attempt.estimate, attempt.density
    log_evidence, se, kind, doubt = (
        estimate.log_evidence,
        estimate.se,
        estimate.kind,
        estimate.doubt,
    )
    diagnostics = {**estimate.diagnostics, "evaluations": float(density.spent[0])}
    if log_evidence == -np.inf:
        if kind != "exact":
            return Fit(estimate.method, kind, diagnostics=diagnostics, doubt=str(NowhereError()))
        return Fit(estimate.method, kind, -np.inf, 0.0, -np.inf, 0.0, diagnostics)
    if mass is not None:
        log_evidence, se = log_evidence - mass.log_evidence, float(np.hypot(se, mass.se))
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
        if np.abs(x[:, density.layout[name]]).max() > 1e30:
            doubt = f"the data do not pin down {name!r}, whose prior is improper"
    kept = record(density, x, rng)
    return Fit(
        estimate.method, kind, log_evidence, se, accuracy, accuracy_se, diagnostics, doubt, kept
    )
