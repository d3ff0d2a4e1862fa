"""Estimates from fits that the user already has."""

from typing import Any

import numpy as np
import xarray as xr
from pymc.variational.opvi import Approximation

from pymc_theories.density.audit import Audit
from pymc_theories.density.bambi_draws import as_sampled
from pymc_theories.density.reshaping import adapted
from pymc_theories.density.target import Density
from pymc_theories.engine.attempts import Attempt, Once
from pymc_theories.engine.samplers import with_divergences
from pymc_theories.engine.structure import Structure
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.estimators import gaussian
from pymc_theories.estimators.base import Effort
from pymc_theories.estimators.bridge import bridge

_LEAST_DRAWS = 100


def from_draws(idata: xr.DataTree, checked: Audit, effort: Effort) -> Once:
    """Prepare bridge sampling from a sampler's posterior draws."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("idata must be what pm.sample returns: a DataTree with a posterior group.")
    idata = as_sampled(idata, checked.graph)
    if checked.expanded:
        raise InvalidModelError(
            f"The prior of {quoted(checked.expanded)} has an atom, which a sampler's draws miss. "
            "Leave idata out."
        )
    posterior = idata["posterior"].to_dataset()
    if missing := [site.name for site in checked.sites if site.name not in posterior]:
        raise ValueError(
            f"idata has no draws of {quoted(missing)}. Sample this very model, all of it."
        )
    count, length = posterior.sizes["chain"], posterior.sizes["draw"]
    if length < _LEAST_DRAWS:
        raise ValueError(f"Bridge sampling needs {_LEAST_DRAWS} draws a chain; idata has {length}.")
    values = {}
    for site in checked.sites:
        draws = posterior[site.name].transpose("chain", "draw", ...).to_numpy()
        if draws.shape[2:] != site.shape:
            raise ValueError(
                f"{site.name!r} has shape {site.shape} in the model but {draws.shape[2:]} in "
                "idata. Pass the model that was sampled."
            )
        values[site.name] = draws.reshape(-1, *site.shape)
    stats: Any = idata.children.get("sample_stats", {})
    diverged = float(stats["diverging"].mean()) if "diverging" in stats else 0.0

    def estimate(density: Density, rng: np.random.Generator) -> Attempt:
        density, x = adapted(density, density.unconstrain(values)[..., : density.dim])
        found = bridge(
            density,
            rng,
            x.reshape(count, length, -1),
            effort.tolerance,
            Structure.of(density).drivers,
        )
        return Attempt(density, with_divergences(found, diverged))

    return Once("bridge", estimate)


def approximation_method(approximation: Approximation) -> str:
    """Name the method that a `pm.fit` result corresponds to."""
    families = [group.short_name for group in approximation.groups]
    if not set(families) <= {"mean_field", "full_rank"}:
        raise ValueError(
            "Only a Gaussian approximation has an ELBO. Use pm.fit(method='advi') or "
            "'fullrank_advi'."
        )
    return "fullrank_advi" if "full_rank" in families else "advi"


def from_approximation(approximation: Approximation, checked: Audit, effort: Effort) -> Once:
    """Prepare the ELBO of a `pm.fit` result. The audit must keep the model's own coordinates."""
    method, fitted = approximation_method(approximation), approximation.model
    names = {value.name: rv.name for value, rv in fitted.values_to_rvs.items()}
    own = {site.name: getattr(site.transform, "name", None) for site in checked.sites}
    theirs = {
        rv.name: getattr(fitted.rvs_to_transforms[rv], "name", None) for rv in fitted.free_RVs
    }
    if own != theirs:
        differing = sorted({name for name, _ in own.items() ^ theirs.items()})
        raise InvalidModelError(
            f"The approximation gives no bound on this model's evidence, because of "
            f"{quoted(differing)}: it was fitted to another model, or the variable is circular or "
            f"has an atom. Leave it out, and use method={method!r}."
        )

    def estimate(density: Density, rng: np.random.Generator) -> Attempt:
        mean, cov = np.zeros(density.dim), np.zeros((density.dim, density.dim))
        for group in approximation.groups:
            columns = np.concatenate(
                [np.r_[density.layout[names[name]]] for name in group.ordering]
            )
            mean[columns], cov[np.ix_(columns, columns)] = _moments(group, len(columns))
        found = gaussian.elbo(density, rng, mean, np.linalg.cholesky(cov), method, effort)
        return Attempt(density, found)

    return Once(method, estimate)


def _moments(group: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    mean, cov = (x.eval(mode="FAST_COMPILE") for x in (group.mean, group.cov))
    if len(mean) != size:
        raise ValueError("The approximation was fitted to a model of another shape.")
    return mean, cov
