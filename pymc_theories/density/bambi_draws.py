"""Turn what a Bambi model's ``fit`` returns back into draws of its free variables."""

import numpy as np
import xarray as xr

from pymc_theories.density.graph import ModelGraph

_OFFSET = "_offset"


def as_sampled(idata: xr.DataTree, graph: ModelGraph) -> xr.DataTree:
    """Undo Bambi's tidying: it moves the intercept, drops the offsets and reorders the axes."""
    if (posterior := idata["posterior"]).attrs.get("modeling_interface") != "bambi":
        return idata
    draws = {str(name): x for name, x in posterior.to_dataset().data_vars.items()}
    for name, means in graph.formula.centres.items():
        for slope in (x for x in means if {name, x} <= draws.keys()):
            own = [dim for dim in draws[slope].dims if dim not in draws[name].dims]
            weights = xr.DataArray(np.reshape(means[slope], [-1] * len(own)), dims=own)
            draws[name] = draws[name] + (draws[slope] * weights).sum(own)
    for term in graph.formula.terms:
        offset = term.variable + _OFFSET
        if offset in graph.latent and {term.variable, term.spread} <= draws.keys():
            draws.setdefault(offset, draws[term.variable] / draws[str(term.spread)])
    for name in draws.keys() & graph.dims.keys():
        draws[name] = draws[name].transpose(..., *graph.dims[name], missing_dims="ignore")
    others = {name: x.to_dataset() for name, x in idata.children.items()}
    return xr.DataTree.from_dict(others | {"posterior": xr.Dataset(draws)})
