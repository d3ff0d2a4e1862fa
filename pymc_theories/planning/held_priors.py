"""Hold Bambi's automatic priors at a design's values, in every study that is made from it.

A builder would otherwise scale them afresh to each size's rows, or to each simulation's outcomes.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any, override

from pymc_theories.comparison.models import Memo
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.study import Study
from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import copied_leaves
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.theory.automatic import remaining
from pymc_theories.theory.priors import twin
from pymc_theories.theory.theory import Mechanism


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DerivedStudy(Study):
    """A design with other data, each of whose units stands for one of the design's."""

    design: Study
    origins: Mapping[Hashable, Hashable]
    priors: Memo = field(default_factory=Memo)

    @override
    def build(self, mechanism: Mechanism, label: Hashable) -> ModelGraph:
        graph = super().build(mechanism, label)
        if not graph.formula.automatic:
            return graph
        if (key := (id(mechanism), self.origins[label])) not in self.priors:
            own = self.design.build(mechanism, self.origins[label])
            self.priors[key] = own.substitute(copied_leaves(own))
        held, swaps = self.priors[key], {}
        for name in (name for name in graph.formula.automatic if name in graph.latent):
            if _layout(name, held) != _layout(name, graph):
                raise InvalidModelError(
                    f"At some size, {name!r} has other levels than in study {self.design.name!r}, "
                    "so Bambi's automatic prior for it cannot be held at the design's values. "
                    "Order the rows so that every size has all the levels, or set that prior "
                    "with priors=."
                )
            swaps[graph.latent[name]] = twin(held.latent[name])
        return graph.substitute(swaps)


def _layout(name: str, graph: ModelGraph) -> Any:
    if name not in graph.latent:
        return None
    term = graph.formula.term(name)
    return shape_of(graph.latent[name]), term and term.codings


def derived(study: Study, origins: Mapping[Any, Hashable], **changes: Any) -> Study:
    """Change a study's data. `origins` maps each new unit to the one that it stands for."""
    if isinstance(study, DerivedStudy):
        return replace(study, origins={x: study.origins[y] for x, y in origins.items()}, **changes)
    given = {x.name: getattr(study, x.name) for x in fields(Study) if x.init}
    return DerivedStudy(**given | changes, design=study, origins=origins)


def held_text(plans: Iterable[Plan]) -> list[str]:
    """Say, for a verdict, which automatic priors some theory leaves in force in some design."""
    formulas = [
        remaining(Run(theory, (study,), ()).predictions(study), group.template.graph)
        for plan in plans
        for theory, study in product(plan.theories, plan.studies)
        for group in plan.groups(theory, [study])
        if group.template.graph.formula.automatic
    ]
    if not (names := dict.fromkeys(name for x in formulas for name in x.automatic)):
        return []
    is_scaled = any({*x.automatic} & {*x.by_outcome} for x in formulas)
    source = "outcomes" if is_scaled else "predictors"
    return [
        f"Bambi's automatic priors for {quoted(names)} are held at the values that the design's "
        f"own {source} give, in every simulation. They are no one's prediction, and the real data "
        "will scale them anew. To plan the analysis that you will run, set them with priors=."
    ]
