"""Fit one model."""

from functools import partial
from typing import Any

import numpy as np
from pymc.variational.opvi import Approximation

from pymc_theories.density.audit import Potentials, audit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from pymc_theories.density.validity import with_valid_parameters
from pymc_theories.engine import given, trees
from pymc_theories.engine.fit import Fit
from pymc_theories.engine.problem import GAPS, Problem
from pymc_theories.errors import InvalidModelError, suggestion
from pymc_theories.estimators.base import Effort

DRAWS = 2000


def check_potential_names(potentials: Potentials, known: Any) -> None:
    """Refuse a role that is given to a Potential which does not exist."""
    for name in potentials if isinstance(potentials, dict) else ():
        if name not in known:
            raise ValueError(f"There is no Potential {name!r}. {suggestion(name, known)}")


def fit_model(
    model: ModelGraph,
    method: str,
    effort: Effort,
    idata: Any,
    potentials: Potentials,
    rng: np.random.Generator,
) -> Fit:
    """Fit a model by `method`, or estimate from the draws or the approximation in `idata`."""
    template = with_valid_parameters(Template.of(model), potentials)
    is_approximation = isinstance(idata, Approximation)
    keep = model.latent if is_approximation else ()
    checked = audit(template.graph, potentials, keep=keep, own_transforms=is_approximation)
    check_potential_names(potentials, model.potentials)
    source = None
    if idata is not None:
        matching = given.approximation_method(idata) if is_approximation else "bridge"
        if method not in ("auto", matching):
            raise ValueError(
                f"method={method!r} cannot use this idata. Pass method={matching!r}, or leave "
                "idata out."
            )
        source = (given.from_approximation if is_approximation else given.from_draws)(
            idata, checked, effort
        )
        method = matching
    problem, record = Problem(template, checked, method), partial(trees.record_all, model)
    if problem.unit_with_gaps() is not None:
        raise InvalidModelError(f"The model {GAPS}")
    [fit] = problem.fit([0], [rng], method, effort, record, DRAWS, given=source)
    return fit.held_to(effort.tolerance) if source is None else fit
