"""Draws that follow from a run's models and its posterior: priors, likelihoods and predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_theories.comparison import posteriors
from pymc_theories.comparison.conjugate_runs import Conjugate
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Unit, kept_names
from pymc_theories.comparison.run_fitter import Place, RunFitter, places_of
from pymc_theories.density.forward import Values
from pymc_theories.density.target import Density
from pymc_theories.engine import trees
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError, UnreliableEvidenceError

PRIOR_GROUPS = ("prior", "prior_predictive")
DATA_GROUPS = ("log_likelihood", "observed_data", "prior_predictive", "posterior_predictive")
_PROBES = 256


def posterior_coordinates(unit: Density, draws: Values, most: int) -> np.ndarray:
    """Map evenly spaced draws of one unit's sites to its coordinates, as ``(1, draws, width)``."""
    if not unit.width:
        return np.empty((1, most, 0))
    size = len(draws[unit.audit.sites[0].name])
    some = np.arange(most) * size // most
    own = unit.changed(settings=None, is_non_centred=False)
    values = {site.name: draws[site.name][some] for site in unit.audit.sites}
    return unit.adopt(own, own.unconstrain(values))


class RunDraws:
    """Gives each of ArviZ's groups for the units of one fitted run."""

    def __init__(self, fitter: RunFitter, run: Run) -> None:
        self.settings, self.run = fitter.settings, run
        self.prepared, self.fits = fitter.prepared[run], fitter.results[run].fits
        self._as_built = fitter.as_built

    @cached_property
    def places(self) -> dict[Unit, Place]:
        """Each unit's group under the theory's priors, its simulator, and its place in them."""
        graphs = (problem.density.audit.graph for problem in self.prepared.problems)
        return places_of(zip(self.prepared.groups, graphs, strict=True))

    def _place(self, unit: Unit) -> Place:
        # A sub-model draws zeros for its absent terms, so the model as built serves them all.
        is_sub_model = isinstance(self.prepared, Conjugate)
        return (self._as_built(self.run) if is_sub_model else self.places)[unit]

    @cached_property
    def _restricted(self) -> Mapping[Unit, Values]:
        rng = self.settings.stream(self.run.stream(), "prior")
        return self.prepared.prior_anchors(self.settings.draws, rng, alike=True)

    def parameters(self, unit: Unit) -> Values:
        """Give a unit's posterior draws of its free variables."""
        draws = self.fits[unit].draws
        return {name: draws[name] for name in self.places[unit][0].template.graph.latent}

    def problem(self, unit: Unit) -> EvidenceProblem:
        """Give the density of a unit's group."""
        return self.prepared.problems[self.prepared.groups.index(self.places[unit][0])]

    def rows(self, unit: Unit) -> int:
        """Count a unit's observed values."""
        return sum(x.size for x in self.values("observed_data", unit).values())

    def log_likelihood(self, unit: Unit, draws: Values) -> Callable[[slice], np.ndarray]:
        """Make the function from a range of some draws to their values, by observation."""
        group, forward, i = self.places[unit]
        names = [name for name in group.template.graph.latent if name in draws]

        def evaluate(some: slice) -> np.ndarray:
            given = {name: draws[name][some] for name in names}
            return posteriors.flat(forward.log_likelihood(i, some.stop - some.start, given))

        return evaluate

    @property
    def probe_count(self) -> int:
        """The number of draws that `probes` gives."""
        return min(_PROBES, self.settings.draws)

    def probes(self, unit: Unit) -> Values:
        """Draw from a unit's prior, to look for mass that the posterior draws have not visited.

        There are none if the prior cannot be drawn from, or if other units bear on the posterior.
        """
        return self.values("prior", unit, _PROBES) if self._can_probe else {}

    @cached_property
    def _can_probe(self) -> bool:
        if isinstance(self.prepared, Coupled):
            return False
        try:
            for group in self.prepared.groups:
                self.values("prior", (group.study, group.labels[0]), _PROBES)
        except InvalidModelError, NotImplementedError, UnreliableEvidenceError:
            return False
        return True

    def values(
        self, kind: str, unit: Unit, size: int | None = None, draws: Values | None = None
    ) -> Values:
        """Compute one group for one unit, from `size` evenly spaced draws or from all.

        Other posterior `draws` may take the place of the run's own.
        """
        if kind in PRIOR_GROUPS and isinstance(self.prepared, Conjugate):
            raise InvalidModelError("A linear model's prior is improper, and cannot be drawn from.")
        group, forward, i = self._place(unit)
        draws = self.fits[unit].draws if draws is None else draws
        if kind == "posterior":
            return draws
        if kind == "observed_data":
            return forward.observed(i)
        usual = self.settings.prior_draws if kind == "prior" else self.settings.draws
        size = min(size or usual, self.settings.draws)
        some = np.arange(size) * self.settings.draws // size
        latent = (name for name in group.template.graph.latent if name in draws)
        source = self._restricted[unit] if kind in PRIOR_GROUPS else {x: draws[x] for x in latent}
        given = {name: x[some] for name, x in source.items()}
        if kind == "log_likelihood":
            return trees.untied(forward.log_likelihood(i, size, given))
        rng = self.settings.stream(self.run.stream(), unit[0].name, unit[1], kind)
        names = kept_names(group) if kind == "prior" else list(group.template.graph.observed)
        return forward.draw(names, i, size, given, rng)

    def by_structure(
        self, kind: str, units: Sequence[Unit], draws: Mapping[Unit, Values]
    ) -> Iterator[tuple[Group, dict[Unit, Values]]]:
        """Compute one group for some units, which are gathered by their structure."""
        found: dict[Group, dict[Unit, Any]] = {}
        for unit in units:
            values = self.values(kind, unit, draws=draws.get(unit))
            found.setdefault(self._place(unit)[0], {})[unit] = values
        return iter(found.items())
