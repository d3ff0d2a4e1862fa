"""Put a model's draws into ArviZ's DataTree layout."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.density.draws import log_likelihood_at, variables_at
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.target import Density

CHAINS = 4
MOST_VALUES = 2**24
"""A Deterministic or a log likelihood whose draws would hold more numbers than this is left out."""
_LOG_LIKELIHOOD = "log likelihood of "


def provenance() -> dict[str, str]:
    """List the versions that a result depends on."""
    packages = ("pymc_theories", "pymc", "pytensor", "numpy", "scipy")
    return {"inference_library": "pymc_theories"} | {f"{p}_version": version(p) for p in packages}


def record_variables(
    model: ModelGraph, density: Density, x: np.ndarray, rng: np.random.Generator, most: int
) -> dict[str, np.ndarray]:
    """Keep the model's free variables, and the Deterministics with at most `most` elements."""
    small = variables_at(density, x[:1], list(model.deterministics), rng)
    names = [*model.latent, *(name for name, value in small.items() if value.size <= most)]
    return variables_at(density, x, names, rng)


def record_all(
    model: ModelGraph, density: Density, x: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Keep all that `posterior_tree` can show."""
    most = MOST_VALUES // len(x)
    kept = record_variables(model, density, x, rng, most)
    if sum(value.size for value in log_likelihood_at(density, x[:1]).values()) <= most:
        kept |= {_LOG_LIKELIHOOD + n: value for n, value in log_likelihood_at(density, x).items()}
    return kept


def dataset(
    values: Mapping[str, np.ndarray], model: ModelGraph, chains: int | None = CHAINS
) -> xr.Dataset:
    """Label arrays with the model's dims. Their first axis is split into `chains`, if given."""
    variables, coords = {}, dict[str, Any]()
    for name, value in values.items():
        lead: tuple[str, ...] = ()
        if chains is not None:
            value, lead = (
                value.reshape(chains, len(value) // chains, *value.shape[1:]),
                ("chain", "draw"),
            )
        named = model.dims.get(name, ())
        own = [
            named[i] if i < len(named) and named[i] else f"{name}_dim_{i}"
            for i in range(value.ndim - len(lead))
        ]
        variables[name] = ((*lead, *own), value)
        for dim, length in zip((*lead, *own), value.shape, strict=True):
            labels = model.coords.get(dim)
            coords[dim] = (
                labels_of(labels) if labels and len(labels) == length else np.arange(length)
            )
    return xr.Dataset(variables, coords)


def labels_of(labels: tuple[Any, ...]) -> np.ndarray:
    """Make a coordinate of labels. Those of a MultiIndex become text."""
    return np.array([str(x) if isinstance(x, tuple) else x for x in labels])


def observed_data(model: ModelGraph) -> xr.Dataset:
    """Collect the observed values."""
    values = (value[0].copy() for value in sample(list(model.values.values())))
    return dataset(dict(zip(model.values, values, strict=True)), model, None)


def untied(pointwise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Part the log likelihoods that tie over many draws, by one part in 1e12.

    ``az.loo`` raises on such ties, which a null with no parameters has in every observation.
    """
    found = {}
    for name, x in pointwise.items():
        tied = ((x == x.min(0)).mean(0) > 0.02) & np.isfinite(x).all(0)
        nudge = 1e-12 * np.random.default_rng(0).uniform(-1, 1, (len(x), *[1] * (x.ndim - 1)))
        found[name] = x + nudge * np.where(tied, 1 + abs(x), 0) if tied.any() else x
    return found


def posterior_tree(kept: Mapping[str, np.ndarray], model: ModelGraph) -> xr.DataTree:
    """Arrange what `record_all` kept."""
    pointwise = {
        n: kept[_LOG_LIKELIHOOD + n] for n in model.observed if _LOG_LIKELIHOOD + n in kept
    }
    posterior = {n: x for n, x in kept.items() if n in model.latent or n in model.deterministics}
    groups = {
        "posterior": dataset(posterior, model).assign_attrs(provenance()),
        "log_likelihood": dataset(untied(pointwise), model),
        "observed_data": observed_data(model),
    }
    return xr.DataTree.from_dict(
        {k: group for k, group in groups.items() if group or k == "posterior"}
    )
