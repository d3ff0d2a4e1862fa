"""Write a theory as a shift and a scale of each effect, where it is one."""

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.graph import Variable
from pytensor.tensor.random.basic import NormalRV

from pymc_theories.comparison.models import Group
from pymc_theories.density.atoms import has_atom, is_discrete
from pymc_theories.density.expressions import is_random, sample, shape_of, sources
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.predictions import Absent, Exactly, Present
from pymc_theories.theory.rewrite import null_values
from pymc_theories.theory.theory import Theory, resolve


def normal_moments(rv: Variable) -> np.ndarray | None:
    """Give the mean and the standard deviation of a normal with fixed parameters."""
    if not (is_random(rv) and isinstance(rv.owner.op, NormalRV)):
        return None
    parameters = rv.owner.op.dist_params(rv.owner)
    if any(map(is_random, sources(parameters))):
        return None
    return np.array([np.broadcast_to(x[0], shape_of(rv)) for x in sample(parameters)], float)


def _can_map(group: Group, name: str) -> bool:
    """Tell whether a variable can be moved and scaled without changing any other prior."""
    graph = group.template.graph
    rv = graph.latent[name]
    others = [*graph.latent.values(), *(x.copy() for x in graph.potentials.values())]
    is_plain = not is_discrete(rv) and not has_atom(rv, graph) and not graph.transforms.get(name)
    return is_plain and name not in graph.parents(*others) and not group.template.varies([rv])


def theory_map(theory: Theory, group: Group) -> dict[str, np.ndarray] | None:
    """Write a theory as a shift and a scale for each variable that it changes, if it can be."""
    graph, study, found = group.template.graph, group.study, dict[str, np.ndarray]()
    stated = resolve(
        {name: theory.predictions[key] for name, key in theory.keys_in(study.name).items()}, graph
    )
    for effect, prediction in sorted(stated.items(), key=lambda item: item[0].index is not None):
        name, place = effect.name, effect.index or ...
        if isinstance(prediction, Present) and name not in found:
            continue
        if not _can_map(group, name):
            return None
        shape = shape_of(graph.latent[name])
        prior = prediction.prior(effect, graph) if isinstance(prediction, Likely) else prediction
        pair = found.setdefault(name, np.stack([np.zeros(shape), np.ones(shape)]))
        old, new = (
            normal_moments(graph.latent[name]),
            normal_moments(prior) if isinstance(prior, Variable) else None,
        )
        if isinstance(prediction, Absent):
            pair[0, ...][place], pair[1, ...][place] = (
                null_values(resolve(study.null or {}, graph), name, shape)[place],
                0,
            )
        elif isinstance(prediction, Exactly):
            pair[0, ...][place], pair[1, ...][place] = prediction.value, 0
        elif old is not None and new is not None:
            scale = new[1] / old[1, ...][place]
            pair[0, ...][place], pair[1, ...][place] = new[0] - scale * old[0, ...][place], scale
        else:
            return None
    return found


def stacked(maps: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack models' maps. A variable that a model leaves alone has shift 0 and scale 1."""
    examples = {name: pair for own in maps if own for name, pair in own.items()}
    return {
        name: np.stack([own.get(name, np.stack([0 * pair[0], 0 * pair[1] + 1])) for own in maps])
        for name, pair in examples.items()
    }


def combined(each: Sequence[Mapping[str, np.ndarray]], off: np.ndarray) -> dict[str, np.ndarray]:
    """Make the map of every combination from those that switch one effect off."""
    found = {}
    for name, pairs in stacked(each).items():
        pinned = np.tensordot(off * 1.0, pairs[:, 1] == 0, 1)
        shift = np.tensordot(off * 1.0, pairs[:, 0], 1) / np.maximum(pinned, 1)
        found[name] = np.stack([shift, pinned == 0], 1)
    return found
