"""Name the variables of a fitted run that are the effects of subjects or other groups."""

from collections.abc import Iterable

from pymc_theories.comparison.models import Group
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.pooling import Varying
from pymc_theories.density.audit import Audit, Prior
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import group_effects


def unit_effects(plan: Plan, run: Run, group: Group, of_studies: bool) -> list[str]:
    """Name a group's random effects: those of `Varying`, and those written inside its model.

    A study's own value of an effect that varies across studies is one only with `of_studies`.
    """
    graph = group.template.graph
    # A theory that fixes a spread hides the hierarchy, so the model is also read as it was written.
    written = next(
        x for x in plan.groups(run.theory, [group.study]) if group.labels[0] in x.labels
    ).template.graph
    found = {*group_effects(graph), *group_effects(written)}
    for across in (True, False):
        stack = [x for x in plan.levels[group.study] if x.across_studies == across]
        varying = [x for x in stack if isinstance(x.tie, Varying)]
        common = behind(graph, (name for x in varying for name in x.common()))
        own = behind(graph, (x.value for x in varying)) - common
        found = found - own if across and not of_studies else found | own
    return [name for name in graph.latent if name in found]


def behind(graph: ModelGraph, names: Iterable[str]) -> set[str]:
    """Name the free variables that some named ones are, or depend on."""
    named = {**graph.latent, **graph.deterministics}
    return set(graph.parents(*(named[name].copy() for name in names if name in named)))


def restricted(checked: Audit) -> set[str]:
    """Name the free variables whose prior is not simply their own distribution."""
    graph = checked.graph
    shaped = graph.parents(*(graph.potentials[name].copy() for name in checked.prior_potentials))
    return {*shaped, *checked.named(Prior.RESTRICTED, Prior.CUSTOM, Prior.IMPROPER)}
