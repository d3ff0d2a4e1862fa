"""Fit the units of one template by a chosen method, under the normalised prior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, toposort

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.batched import SamplerError, is_dense
from pymc_theories.density.expressions import untraced
from pymc_theories.density.impossible import is_impossible
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.engine import methods, normaliser, schedule
from pymc_theories.engine.attempts import Attempt, Estimator, exact
from pymc_theories.engine.fit import Fit, Recorder, finished
from pymc_theories.engine.structure import Structure
from pymc_theories.engine.symmetry import with_symmetry
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    Streams,
)

_BATCH_COORDINATES = 512
GAPS = "has missing values (NaN) among its predictors. Fill them in, or drop those rows."


class EvidenceProblem:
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
            _check_priors(self.density.non_centred())
            self.parts = summed(self.density)
            self.prior = normaliser.prior_density(self.density)
            if any(self.density.terms.parts[-1]):
                normaliser.check_tails(self.density, "posterior")
        self.check_method(method)

    def check_method(self, method: str) -> None:
        """Refuse a method that cannot fit this model."""
        checked = self.density.audit
        if methods.REGISTRY[method].is_gaussian and not all(part.is_smooth for part in self.parts):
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

    def with_data(
        self, rows: Sequence[Sequence[np.ndarray]], like: Sequence[int]
    ) -> EvidenceProblem:
        """Take other rows of data, without building the density again."""
        other, template = object.__new__(EvidenceProblem), replace(self.density.template, data=rows)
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
        total_units: int = 1,
        theories: int = 1,
        exhaustive: bool = True,
        given: Estimator | None = None,
    ) -> list[Fit]:
        """Fit one batch of units, out of `total_units` that so many `theories` are fitted to.

        Unless `exhaustive`, a unit stops after its first few estimates.
        """
        density = self.parts[units[0]] if len(self.parts) > 1 else self.parts[0].take(units)
        with np.errstate(all="ignore"):
            masses: Sequence[Estimate | None] = [None] * len(units)
            if self.prior is not None:
                share = replace(effort, tolerance=effort.tolerance / 2)
                found_masses = normaliser.masses(
                    self.prior.take(units), rngs, share, total_units=total_units
                )
                masses = [mass.estimate for mass in found_masses]
                error = max(mass.estimate.se for mass in found_masses)
                left = effort.tolerance**2 - min(error, share.tolerance) ** 2
                effort = replace(effort, tolerance=np.sqrt(left))
            density = density.unspent(effort.limit)
            read = partial(Structure.of, total_units=total_units, theories=theories)
            found = _outcomes(density, rngs, method, effort, read, exhaustive, given)
            fits = []
            for outcome, mass, rng in zip(found, masses, rngs, strict=True):
                fit = Fit(method, "estimate", doubt=outcome.failure)
                if outcome.attempt is not None:
                    fit = finished(outcome.attempt, mass, rng, record, draws)
                doubt = fit.doubt and outcome.explained(fit.doubt)
                fits.append(replace(fit, doubt=doubt, attempts=outcome.rows))
        return fits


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


def _unpickled(nodes: object, *arguments: Any) -> EvidenceProblem:
    return EvidenceProblem(*arguments)


def _outcomes(
    density: Density,
    rngs: Streams,
    method: str,
    effort: Effort,
    read: Callable[[Density], Structure],
    exhaustive: bool,
    given: Estimator | None,
) -> list[schedule.Outcome]:
    """Take the exact steps, and estimate what they leave."""
    if density.dim == 0:
        return [schedule.Outcome(attempt) for attempt in exact(density)]
    found = {}
    for i in range(len(density) if exhaustive or method != "auto" else 0):
        if (attempt := _ruled_out(density.take([i]))) is not None:
            found[i] = schedule.Outcome(attempt)
    if left := [i for i in range(len(density)) if i not in found]:
        structure, streams = read(density.take(left)), [rngs[i] for i in left]
        estimators = methods.REGISTRY[method].estimators(effort) if given is None else [given]
        if given is not None:  # A user's draws decide what error can be reached.
            effort = replace(effort, tolerance=np.inf)

        def fit(structure: Structure) -> list[schedule.Outcome]:
            return schedule.outcomes(
                estimators, structure, streams, effort, exhaustive, method == "auto"
            )

        if method == "auto" and len(left) == 1 and exhaustive:
            results = [with_symmetry(structure, streams[0], lambda x: fit(x)[0])]
        else:
            results = fit(structure)
        found |= dict(zip(left, results, strict=True))
    return [found[i] for i in range(len(density))]


def _ruled_out(unit: Density) -> Attempt | None:
    """Give minus infinity if the data are proved impossible. A few draws mostly show otherwise."""
    points = unit.evaluate(unit.draw([np.random.default_rng(0)], 4))
    if np.isfinite(points.density).any() or not is_impossible(unit):
        return None
    return Attempt(unit, Estimate("exact", "exact", -np.inf, 0.0, points[0], np.ones(4)))
