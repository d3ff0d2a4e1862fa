"""A run's shared prior, and each unit's density given the shared values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_theories.comparison.coupling import tying
from pymc_theories.comparison.coupling.conditioned import Given
from pymc_theories.comparison.coupling.normal_effects import NormalEffects
from pymc_theories.comparison.coupling.tying import Tied
from pymc_theories.comparison.independent import checked_problem
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import Unit, kept_names
from pymc_theories.comparison.workers import Advance
from pymc_theories.density.audit import Prior, audit
from pymc_theories.density.draws import variables_at
from pymc_theories.density.reshaping import regressed, summed
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.engine import normaliser
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort, effective_size, resample
from pymc_theories.estimators.tied.nested_importance import Joint, NestedImportance
from pymc_theories.estimators.tied.unit_integrals import Common

MOST_SHARED = 40


@dataclass(frozen=True, eq=False)
class CoupledModel:
    """A run that is ready to fit as one joint model."""

    run: Run
    tied: Sequence[Tied]
    shared: EvidenceProblem
    problems: Sequence[EvidenceProblem]
    places: Mapping[str, np.ndarray]
    """Where each shared variable lies among the shared values."""

    @classmethod
    def prepare(
        cls,
        run: Run,
        tied: Sequence[Tied],
    ) -> Self:
        """Build the shared prior, and each group's density given the shared values."""
        template = Template.of(tying.shared_prior(tied))
        graph = template.graph
        with run.blamed(tied[0].group):
            checked = audit(graph, "prior", keep=graph.latent, improper=True)
            shared = EvidenceProblem(template, checked)
        if shared.density.dim > MOST_SHARED:
            raise InvalidModelError(
                f"The units share {shared.density.dim} parameters, and the limit is {MOST_SHARED}. "
                "Write the joint model by hand, as a study of one unit."
            )
        prior, rng = shared.density, np.random.default_rng(0)
        with np.errstate(all="ignore"):
            draws = prior.evaluate(prior.draw([rng], 256))[0]
            best = variables_at(prior, draws.x[[draws.density.argmax()]], list(graph.latent), rng)
        edges = np.cumsum([0, *(value.size for value in best.values())])
        places = {key: np.arange(*edges[i : i + 2]) for i, key in enumerate(best)}
        problems = []
        for part in tied:
            group = replace(part.group, template=replace(part.group.template, graph=part.given()))
            typical = {name: best[key][0] for name, key in part.keys.items()}
            with run.blamed(group):
                checked = audit(
                    group.template.graph, group.study.potentials, given=typical, improper=True
                )
                problems.append(checked_problem(group, checked, "auto", typical))
        return cls(run, tied, shared, problems, places)

    @cached_property
    def normal_effects(self) -> list[Any]:
        """Each group's `NormalEffects`, or None if more than those ties its units."""
        # A problem with other inputs is a changed model, which its group's graph does not describe.
        return [
            NormalEffects.of(part)
            if x.density.template.inputs is part.group.template.inputs
            else None
            for part, x in zip(self.tied, self.problems, strict=True)
        ]

    @property
    def groups(self) -> list[Group]:
        """The groups of units, in the order of `problems`."""
        return [part.group for part in self.tied]

    @property
    def order(self) -> list[Unit]:
        """The units, in the user's order."""
        return [(study, label) for study in self.run.studies for label in study.units]

    @cached_property
    def _informed(self) -> Density:
        """The shared prior, with a hierarchy within it centred as far as the data call for."""
        prior = self.shared.density.non_centred()
        if not prior.framed:
            return prior
        pilot = self._chain(prior, self.order, np.random.default_rng(0)).total(Effort(np.inf))
        return regressed(prior, pilot.shared, pilot.likelihood, pilot.weights)

    def common(self, prior: Density) -> Common:
        """Pair the shared prior, in some frames, with the map to the shared values."""
        rng = np.random.default_rng(0)

        def values(x: np.ndarray) -> np.ndarray:
            found = variables_at(prior, x.reshape(-1, prior.dim), list(self.places), rng)
            return np.concatenate([y.reshape(*x.shape[:2], -1) for y in found.values()], -1).astype(
                float
            )

        return Common(prior, values)

    @property
    def restricts_units(self) -> bool:
        """Whether the prior of a unit's own variables needs normalising."""
        return any(problem.prior is not None for problem in self.problems)

    def chain(
        self,
        order: Sequence[Unit],
        rng: np.random.Generator,
        of_prior: bool = False,
        advance: Advance = lambda units: None,
    ) -> NestedImportance:
        """Set up the nested estimator of some units' joint evidence, or of their prior's mass."""
        prior = self.shared.density.non_centred() if of_prior else self._informed
        return replace(self._chain(prior, order, rng, of_prior), advance=advance)

    def _chain(
        self,
        prior: Density,
        order: Sequence[Unit],
        rng: np.random.Generator,
        of_prior: bool = False,
    ) -> NestedImportance:
        position, groups = {unit: i for i, unit in enumerate(order)}, []
        for part, problem in zip(self.tied, self.problems, strict=True):
            densities = problem.parts
            if of_prior:
                densities = summed(problem.prior or normaliser.unit_mass(problem.density))
            for density in densities:
                names = density.audit.named(Prior.GIVEN)
                columns = np.concatenate(
                    [np.empty(0, int), *(self.places[part.keys[name]] for name in names)]
                )
                units = [(part.group.study, part.group.labels[i]) for i in density.units.tolist()]
                if chosen := [i for i, unit in enumerate(units) if unit in position]:
                    places = np.array([position[units[i]] for i in chosen])
                    groups.append((Given(density.non_centred().take(chosen), columns), places))
        return NestedImportance(self.common(prior), groups, rng)

    def posteriors(
        self, joint: Joint, order: Sequence[Unit], draws: int, rng: np.random.Generator
    ) -> dict[Unit, Any]:
        """Draw from the joint posterior. A draw has the same shared values in every unit."""
        names = {
            (g.study, x): kept for g in self.groups for kept in [kept_names(g)] for x in g.labels
        }
        found, weights = {}, joint.weights
        for unit, density, x, likelihood in self.points(
            joint, order, picks_from(joint, draws, rng), rng
        ):
            likelihood = np.where(weights > 0, likelihood, 0.0)
            accuracy = weights @ likelihood
            variance = weights @ np.square(likelihood - accuracy) / effective_size(weights)
            kept = variables_at(density, x, names[unit], rng)
            found[unit] = {"accuracy": accuracy, "accuracy_se": np.sqrt(variance), "draws": kept}
        return found

    def points(
        self, joint: Joint, order: Sequence[Unit], picks: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[Unit, Density, np.ndarray, np.ndarray]]:
        """Yield each unit with its density, its picked points, and its likelihood at all points."""
        values = joint.common.values(joint.shared[None, picks])
        for cohort, points in joint.own:
            for i, position in enumerate(cohort.positions):
                unit: Any = cohort.units.take([i])
                x = unit.density.completed(unit.whole(values, points.x[[i]][:, picks]), rng)[0]
                yield order[position], unit.density, x, points.likelihood[i]


def picks_from(joint: Joint, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Choose equally weighted points of a joint sample."""
    shuffle = rng.permutation(len(joint.weights))
    return shuffle[resample(joint.weights[shuffle], draws, rng)]
