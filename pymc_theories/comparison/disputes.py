"""Find the variables that a plan's theories disagree about."""

from collections.abc import Hashable
from functools import cache
from typing import Any

from pymc_theories.comparison.models import Group, Models
from pymc_theories.comparison.plan import Plan, Run
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.widening import free_sources
from pymc_theories.density.atoms import is_discrete
from pymc_theories.theory import effects, g_prior
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.predictions import Present, describe, describe_draw
from pymc_theories.theory.rewrite import condition
from pymc_theories.theory.theory import Theory


def disputed(plan: Plan, study: Study) -> list[str]:
    """Name the free variables that do not have the same prior under every theory in a study.

    Nothing but that study decides it, so the records of a ledger agree with one comparison.
    """
    words: dict[int, tuple[Any, str]] = {}
    means = {
        name: x.tie.effect
        for x in plan.levels[study]
        for name in (x.value, x.unconstrained, x.standard)
    }

    @cache
    def found(key: str, group: Group) -> Effect | None:
        return effects.find(key, group.template.graph)

    def bets(theory: Theory) -> set[tuple[str, Hashable]]:
        said: set[tuple[str, Hashable]] = set()
        for group in plan.groups(theory, [study]):
            for key, x in Run(theory, (study,), ()).predictions(study).items():
                if (effect := found(key, group)) and (effect.index or not isinstance(x, Present)):
                    if id(x) not in words:
                        words[id(x)] = x, describe(x)
                    said.add((effect.name, (effect.index, words[id(x)][1])))
            if (where := plan.conditions[theory].get(group)) is not None:
                graph = group.template.graph
                names = free_sources(condition(where, graph, graph), graph)
                said |= {(means.get(name, name), theory.where) for name in names}
        return said

    rivals = list(dict.fromkeys(plan.models(theory, study) for theory in plan.theories))
    names = _not_in_all([*map(bets, plan.theories)])
    names |= _not_in_all([*map(_own_priors, rivals)]) if len(rivals) > 1 else set()
    for graph in (group.template.graph for models in rivals for group in models.groups):
        # Slopes under Zellner's prior have one width between them.
        if not names.isdisjoint(slopes := graph.coords.get(g_prior.SLOPES) or ()):
            names.update(slopes)
    return sorted(names)


def _not_in_all(bets: list[set[tuple[str, Hashable]]]) -> set[str]:
    return {name for name, _ in set.union(*bets) - set.intersection(*bets)}


def _own_priors(models: Models) -> set[tuple[str, Hashable]]:
    """Describe a mechanism's continuous variables, apart from those that others govern."""
    return {
        (name, describe_draw(rv, {}))
        for _, template in models.unpooled
        for name, rv in template.graph.latent.items()
        if not is_discrete(rv) and not template.graph.parents(rv)
    }
