"""Restate a variable whose prior's scale a theory has set to zero.

Such a prior is a point mass, which has no density. Written as ``location + scale * offset`` it
needs none, so "no spread between groups" means the same in a centred model as in any other.
"""

from collections.abc import Callable

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.graph import Variable
from pytensor.tensor.random import basic

from pymc_theories.density.expressions import sample, shape_of
from pymc_theories.density.frames import LOCATION_SCALE
from pymc_theories.density.graph import ModelGraph

_DRAWS = 2000


def without_zero_scales(graph: ModelGraph) -> ModelGraph:
    """Take the non-centred form of each free variable whose scale can be exactly zero."""
    for name in list(graph.latent):
        rv = graph.latent[name]
        if (form := _location_and_scale(rv)) is None or graph.transforms.get(name) is not None:
            continue
        location, scale, standard = form
        try:
            is_zero = sample([scale], _DRAWS if graph.parents(scale.copy()) else 1)[0] == 0
        except NotImplementedError:
            continue  # An improper parent has no sampler.
        if not is_zero.any():
            continue
        link = pt.exp if isinstance(rv.owner.op, basic.LogNormalRV) else pt.as_tensor
        if is_zero.all():
            graph = graph.redefine(name, link(pt.broadcast_to(location, shape_of(rv)).copy()))
        else:
            offset = standard()
            added = {graph.unused_name(f"{name}_offset"): offset}
            graph = graph.redefine(name, link(location + scale * offset), added)
    return graph


def random_scales(graph: ModelGraph) -> list[Variable]:
    """List the priors' scales that depend on other variables, which a theory may pin to zero."""
    forms = filter(None, map(_location_and_scale, graph.latent.values()))
    return [scale for _, scale, _ in forms if graph.parents(scale.copy())]


def _location_and_scale(rv: Variable) -> tuple[Variable, Variable, Callable[[], Variable]] | None:
    """Split a variable into a location, a scale and a maker of its standard form."""
    op, zero, one = rv.owner.op, pt.zeros((), "float64"), pt.ones((), "float64")
    if isinstance(op, ZeroSumNormalRV):
        scale = op.dist_params(rv.owner)[0]
        scale = pt.shape_padright(scale, rv.ndim - scale.ndim)
        return (
            zero,
            scale,
            lambda: pm.ZeroSumNormal.dist(n_zerosum_axes=op.ndim_supp, shape=shape_of(rv)),
        )
    if not isinstance(op, (*LOCATION_SCALE, basic.HalfNormalRV)):
        return None
    *others, location, scale = op.dist_params(rv.owner)
    if isinstance(op, basic.LogNormalRV):
        op = basic.normal
    rng = pt.random.shared_rng(seed=None)
    return location, scale, lambda: op.make_node(rng, shape_of(rv), *others, zero, one).outputs[1]
