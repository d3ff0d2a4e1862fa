"""Name the variables of a fitted run that are the effects of subjects or other groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pymc_theories.analysis.missing import imputed
from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.pooling import Varying
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import read_effects
from pymc_theories.errors import quoted, suggestion


@dataclass(frozen=True)
class UnitEffects:
    """Names the random effects of a comparison's models, and remembers what a verdict should say.

    Attributes
    ----------
    named
        The random effects inside the models, if the user named them.
    unclear
        The variables met so far that were taken for fixed effects, and could be random.
    """

    plan: Plan
    named: Sequence[str] | None
    unclear: set[str] = field(default_factory=set)

    @classmethod
    def checked(cls, plan: Plan, named: str | Sequence[str] | None) -> UnitEffects:
        """Read the `random_effects` argument, and refuse a name that no model has."""
        names = [named] if isinstance(named, str) else named
        if names is None:
            return cls(plan, None)
        if not isinstance(names, list | tuple) or not all(isinstance(x, str) for x in names):
            raise TypeError(f"random_effects takes names of variables, or [], not {named!r}.")
        graphs = [x.template.graph for t in plan.theories for x in plan.groups(t, plan.studies)]
        known = {x.value for own in plan.levels.values() for x in own if isinstance(x.tie, Varying)}
        for graph in graphs:
            known.update(x for x in (*graph.latent, *graph.deterministics) if _meant(graph, x))
        for name in names:
            if name not in known:
                raise ValueError(
                    f"random_effects names {name!r}, which is no free variable of the models, and "
                    f"is not computed from a vector of them. {suggestion(name, sorted(known))}"
                )
        return cls(plan, names)

    def of(self, run: Run, group: Group, of_studies: bool) -> list[str]:
        """Name a group's random effects: those of `Varying`, and those written inside its model.

        A study's own value of an effect that varies across studies is one only with `of_studies`.
        """
        graph = group.template.graph
        found, unclear = self._inside(run, group)
        for across in (True, False):
            stack = [x for x in self.plan.levels[group.study] if x.across_studies == across]
            varying = [x for x in stack if isinstance(x.tie, Varying)]
            common = behind(graph, (name for x in varying for name in x.common()))
            own = behind(graph, (x.value for x in varying)) - common
            found = found - own if across and not of_studies else found | own
            unclear -= own | common
        self.unclear.update((unclear - found) & graph.latent.keys())
        return [name for name in graph.latent if name in found]

    def notes(self) -> list[str]:
        """Say what the models leave open, and how to settle it."""
        text = (
            f"The values of {quoted(sorted(self.unclear))} are taken for fixed effects, though "
            "random ones could be written so. If they belong to subjects or items, pass "
            "random_effects= with the names of all the random effects."
        )
        return [text] if self.unclear else []

    def _inside(self, run: Run, group: Group) -> tuple[set[str], set[str]]:
        graph = group.template.graph
        # A theory that fixes a spread hides the hierarchy, so the model is also read as written.
        written = next(
            x for x in self.plan.groups(run.theory, [group.study]) if group.labels[0] in x.labels
        ).template.graph
        readings = [read_effects(x) for x in (graph, written)]
        found = {name for x in readings for name in x.random} - _idle_gaps(graph)
        if self.named is None:
            return found, {name for x in readings for name in x.unclear}
        named = {y for x in (graph, written) for name in self.named for y in _meant(x, name)}
        return named | (found & imputed(graph)), set()


def _meant(graph: ModelGraph, name: str) -> set[str]:
    """Name a free variable, or the longest vectors behind a Deterministic, as its offsets are."""
    if name in graph.latent:
        return {name}
    sizes = {x: np.prod(shape_of(graph.latent[x])) for x in behind(graph, [name])}
    return {x for x, size in sizes.items() if size == max(sizes.values()) > 1}


def _idle_gaps(graph: ModelGraph) -> set[str]:
    """Name the missing outcomes that the likelihood of the others does not read."""
    seen = {rv.owner for rv in graph.observed.values()}
    apart = {name for name in imputed(graph) if graph.latent[name].owner not in seen}
    return apart - set(graph.parents(*graph.observed.values()))


def behind(graph: ModelGraph, names: Iterable[str]) -> set[str]:
    """Name the free variables that some named ones are, or depend on."""
    named = {**graph.latent, **graph.deterministics}
    return set(graph.parents(*(named[name].copy() for name in names if name in named)))


def restricted(checked: Audit) -> set[str]:
    """Name the free variables whose prior is not simply their own distribution."""
    graph = checked.graph
    shaped = graph.parents(*(graph.potentials[name].copy() for name in checked.prior_potentials))
    return {*shaped, *checked.named(Prior.RESTRICTED, Prior.CUSTOM, Prior.IMPROPER)}
