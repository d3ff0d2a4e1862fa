"""Estimate apart the parts of a model that share no variable, and multiply their evidences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from scipy.sparse import csgraph

from pymc_theories.density.audit import Audit
from pymc_theories.density.reshaping import summed
from pymc_theories.density.target import Density
from pymc_theories.engine import schedule
from pymc_theories.engine.attempts import Attempt, Attempts, Estimator, exact, posterior_points
from pymc_theories.engine.structure import Structure
from pymc_theories.engine.symmetry import with_symmetry
from pymc_theories.estimators.base import (
    Effort,
    NoEstimateError,
    Reason,
    effective_size,
)

_BUILD = 0.1
"""The nominal seconds to build one part's density, and to fit it if it is easy."""
_DRAWS = 2048


@dataclass(frozen=True)
class IndependentBlocks(Estimator):
    """Runs other estimators on each part. Ten parts of two modes have a thousand together."""

    estimators: Sequence[Estimator]
    budget: float | None
    name: str = "independent blocks"

    def declines(self, structure: Structure) -> Reason | None:
        """Take a model that has several parts."""
        return None if len(_parts(structure.density.audit)) > 1 else Reason.NOT_SEPARABLE

    def forecast(self, structure: Structure, tolerance: float) -> float:
        """Cost nothing for a lone unit. Each of many would have to build its own parts."""
        return _BUILD * len(_parts(structure.density.audit)) * (structure.total_units > 1)

    def attempts(
        self, structure: Structure, rng: np.random.Generator, tolerance: float
    ) -> Attempts:
        """Estimate for one unit."""
        whole = structure.density.non_centred().unreduced()
        parts, x, found = _parts(whole.audit), np.empty((_DRAWS, whole.width)), []
        budget = self.budget and self.budget / len(parts)
        effort, sample = Effort(tolerance / np.sqrt(len(parts)), budget), np.inf
        for part in parts:
            [density] = summed(Density(whole.template.take(whole.units), part, whole.typical))
            total_units = structure.total_units * (len(parts) // 2)
            attempt = fitted_apart(density, self.estimators, whole, total_units, rng, effort)
            own, loose = attempt.density, attempt.density.non_centred()
            points = rng.permutation(posterior_points(attempt, rng, _DRAWS))
            points[:, : own.dim] = loose.adopt(own, points[None, :, : own.dim])[0]
            for name, columns in own.layout.items():
                x[:, whole.layout[name]] = points[:, columns]
            found.append(attempt.estimate)
            sample = min(sample, effective_size(attempt.estimate.weights) if own.dim else _DRAWS)
        worst = max(found, key=lambda estimate: (estimate.doubt is not None, estimate.se))
        estimate = replace(
            worst,
            log_evidence=sum(estimate.log_evidence for estimate in found),
            se=float(np.hypot.reduce([estimate.se for estimate in found])),
            points=whole.evaluate(x[None])[0],
            weights=np.full(_DRAWS, 1 / _DRAWS),
            diagnostics={**worst.diagnostics, "effective_sample": sample},
        )
        yield Attempt(whole, estimate, searched=True)


def fitted_apart(
    density: Density,
    estimators: Sequence[Estimator],
    whole: Density,
    total_units: int,
    rng: np.random.Generator,
    effort: Effort,
) -> Attempt:
    """Fit a density that was made from the `whole`, and count the work against that."""
    if not density.dim:
        return exact(density)[0]
    own = Structure.of(density.unspent(effort.limit), total_units)
    outcome = with_symmetry(own, rng, lambda x: schedule.outcomes(estimators, x, [rng], effort)[0])
    with whole.turn(np.inf):
        whole.charge(own.density.spent[0], own.density.seconds[0])
    if outcome.attempt is None:
        raise NoEstimateError(outcome.failure)
    return outcome.attempt


def _parts(checked: Audit) -> list[Audit]:
    """Split a model by its graph. Terms that have no free variable join the first part."""
    graph = checked.graph
    named = {site.name: site.rv for site in checked.sites} | {**graph.observed, **graph.potentials}
    nodes = [x.owner or x for x in named.values()]
    reached = [{y.owner or y for y in ancestors([x])} for x in named.values()]
    links = np.array([[node in found for node in nodes] for found in reached], bool)
    labels = csgraph.connected_components(links.reshape(len(nodes), len(nodes)), False)[1]
    count = len(np.unique(labels[: len(checked.sites)]))  # Components are numbered from the sites.
    label = dict(zip(named, np.where(labels < count, labels, 0).tolist(), strict=True))

    def part(i: int) -> Audit:
        def own[T](items: Mapping[str, T]) -> dict[str, T]:
            return {name: x for name, x in items.items() if label.get(name) == i}

        sections: Any = {x: own(getattr(graph, x)) for x in ("observed", "values", "potentials")}
        sites = tuple(site for site in checked.sites if label[site.name] == i)
        priors = tuple(name for name in checked.prior_potentials if label[name] == i)
        return Audit(replace(graph, **sections), sites, priors, checked.expanded)

    return [part(i) for i in range(count)]
