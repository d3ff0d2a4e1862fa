"""Simulate from a model's normalised prior."""

import numpy as np
import pymc as pm
import xarray as xr

from pymc_theories.checkpoint import Seed
from pymc_theories.density.audit import Potentials
from pymc_theories.density.forward import Forward
from pymc_theories.density.graph import ModelGraph
from pymc_theories.engine import prior_draws, trees
from pymc_theories.engine.evidence import audited
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import check_count


def simulate(
    model: pm.Model | None = None,
    draws: int = 1000,
    *,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> xr.DataTree:
    """Draw parameters and data from a model's prior, honouring every restriction on it.

    ``pm.sample_prior_predictive`` ignores order and interval transforms, and Potentials. This
    function draws from the very prior under which `evidence` is computed.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default the model in context.
    draws : int
    potentials : {"likelihood", "prior"} or mapping, optional
        What the model's own Potentials are. Those that a theory added need no declaration.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataTree
        The groups ``prior``, ``prior_predictive`` and ``observed_data``, as from PyMC.

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mean", shape=3), observed=[0, 0, 0])
    >>> rising = pmt.Theory("rising", {"mean": pmt.Increasing()}).apply(model)
    >>> means = pmt.simulate(rising, random_seed=1).prior["mean"].values
    >>> bool((means[..., 0] < means[..., 2]).all())
    True
    """
    check_count("draws", draws)
    graph, rng = ModelGraph.of(pm.modelcontext(model)), np.random.default_rng(random_seed)
    template, checked = audited(graph, potentials, improper=True)
    prior_draws.check_proper(checked)
    if graph.observed:
        prior_draws.check_visible(checked)
    given = prior_draws.restricted_draws(EvidenceProblem(template, checked), 0, draws, rng)
    sections = {
        "prior": [*graph.latent, *graph.deterministics],
        "prior_predictive": [*graph.observed],
    }
    names = [name for section in sections.values() for name in section]
    values = Forward(template, checked.graph).draw(names, 0, draws, given, rng)
    groups = {
        group: trees.dataset({name: values[name] for name in section}, graph, chains=1)
        for group, section in sections.items()
    }
    groups["observed_data"] = trees.observed_data(graph)
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})
