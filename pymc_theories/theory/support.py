"""Ask whether a model's own prior allows some values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from pymc_theories.density import internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.expressions import is_scalar_draw, sample, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.transforms import support, untruncated
from pymc_theories.errors import from_user

_NUDGE = 1e-9
_PARENT_DRAWS = 32


def allows(graph: ModelGraph, name: str, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tell, for each row of `values`, whether its elements under `mask` are in the support.

    The edge counts as inside, and so does a value that only some values of the parents allow.
    """
    rv = graph.latent[name]
    if isinstance(rv.owner.op, pm.Bernoulli):  # A switch that is surely on can still be turned off.
        return (np.isin(values, (0, 1)) | ~mask).reshape(len(values), -1).all(-1)
    low, high = support(rv)
    inside = (values >= low) & (values <= high)
    for low, high in map(support, untruncated(rv)):
        inside &= (values >= low) & (values <= high)
    if is_discrete(rv):
        inside &= values == np.round(values)
    transform = graph.transforms.get(name)
    has_gaps = bool(internals.components(rv)) or is_discrete(rv) or not is_scalar_draw(rv)
    allowed = (inside | ~mask).reshape(len(values), -1).all(-1)
    if isinstance(rv.owner.op, pm.Categorical) and not graph.parents(rv):
        # Looking the chances up is many times quicker than building their density.
        [chances] = sample(rv.owner.op.dist_params(rv.owner))
        is_chosen = values[..., None] == np.arange(chances.shape[-1])
        allowed &= ((is_chosen & (chances > 0)).any(-1) | ~mask).reshape(len(values), -1).all(-1)
    elif has_gaps or transform is not None:
        rows = np.argsort(values.reshape(len(values), -1).sum(-1))
        # The extremes are what matter, and a few more catch the gaps between them.
        for row in np.unique(rows[np.linspace(0, len(rows) - 1, 5).astype(int)]):
            allowed[row] &= _has_density(rv, transform, values[row], mask)
    return allowed


def _has_density(
    rv: Variable, transform: Transform | None, value: np.ndarray, mask: np.ndarray
) -> bool:
    point = rv.type()
    try:
        checks = [pm.logp(rv, point, warn_rvs=False) > -np.inf]
        # Moving a hair towards a draw brings a value on the edge inside.
        draw = (
            rv if transform is None else transform.backward(pt.zeros(value.shape), *rv.owner.inputs)
        )
        if transform is not None:
            checks.append(~pt.isnan(transform.forward(point, *rv.owner.inputs)))
        # A density need not check a constraint that its transform keeps, such as a sum of one.
        default = internals.default_transform(rv)
        if default is not None and default.ndim_supp:
            back = default.backward(default.forward(point, *rv.owner.inputs), *rv.owner.inputs)
            checks.append(pt.isclose(back, point, atol=1e-6))
        if not mask.all() and checks[0].ndim < mask.ndim:
            return True
        nudges = (0,) if is_discrete(rv) else (0, _NUDGE)
        points = [
            pt.where(mask, value + h * (draw - value), draw).astype(rv.type.dtype) for h in nudges
        ]
        passed = pt.stack([pt.all(check) for check in checks]).all()
        results = sample([substitute([passed], {point: x})[0] for x in points], _PARENT_DRAWS)
    except (NotImplementedError, ValueError) as error:
        if isinstance(error, ValueError) and from_user(error):
            raise
        return True  # A prior without a sampler or a density cannot be asked.
    return bool(np.any(results))
