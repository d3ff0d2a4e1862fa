"""Take the branch that a fixed discrete variable selects, so that the other one costs nothing."""

from collections.abc import Collection

import pytensor.scalar as ps
from pytensor.graph import Variable

from pymc_theories.density.expressions import descendants, is_constant, sample, scalar_op
from pymc_theories.density.graph import ModelGraph


def decided(graph: ModelGraph, fixed: Collection[str]) -> ModelGraph:
    """Replace each switch whose one condition follows from the `fixed` variables alone."""
    roots = [graph.deterministics[name] for name in fixed if name in graph.deterministics]
    taken: dict[Variable, Variable] = {}
    for x in descendants(roots, graph.variables()) if roots else ():
        if isinstance(scalar_op(x), ps.Switch):
            condition, *branches = x.owner.inputs
            is_one = (
                all(condition.type.broadcastable) and branches[0].type == branches[1].type == x.type
            )
            if is_one and is_constant(condition):
                taken[x] = branches[0 if sample([condition])[0].all() else 1].copy()
    return graph.substitute(taken) if taken else graph
