"""Summarise a linear model's fixed effects and cell means, in the response's units."""

import json
from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.paradigms.linear.layout import Layout

_INTERVAL = 0.025, 0.975


def draws_of(
    result: ComparisonSummary, layout: Layout, signature: float, theory: str | None
) -> dict[str, np.ndarray]:
    """Read the draws of the intercept, the noise and each fixed term."""
    if not isinstance(result, ComparisonSummary):
        raise TypeError(
            f"Give what compare returned, and then the data; not {type(result).__name__}."
        )
    if len(result.studies) > 1 or result.units().sizes["unit"] > 1:
        raise ValueError(
            "These estimates are for one study with one unit. For several, read result.idata()."
        )
    fitted = json.loads(result._totals.record["studies/0"].attrs.get("signatures", "[]"))
    if fitted and not np.isclose(fitted, signature, 1e-9).any():
        raise ValueError("The result is of another table or formula. Give the study's own.")
    posterior, found = result.idata(theory, pointwise=False).posterior, {}
    terms = {term.name: term for term in layout.formula.fixed}
    for name in ("Intercept", "sigma", *terms):
        if name not in posterior.data_vars:
            raise ValueError(f"The result has no {name!r}, so it is not of this formula.")
        found[name] = posterior[name].to_numpy().reshape(-1, *posterior[name].shape[2:])
    for name, term in terms.items():
        levels = [x.levels for x in layout.factors(term).values()]
        stored = [tuple(posterior[dim].to_numpy()) for dim in posterior[name].dims[2:]]
        if not layout.has_covariate(term) and stored != levels:
            raise ValueError(f"The result has other levels of {name!r}. Give the study's own data.")
    return found


def _summary(draws: np.ndarray, index: pd.Index) -> pd.DataFrame:
    from arviz_stats.base import array_stats  # Slow to import.

    lower, upper = np.quantile(draws, _INTERVAL, axis=0)
    deviations = draws.std(0)
    with np.errstate(all="ignore"):
        sample = np.fmin(
            array_stats.ess(draws.T.reshape(len(index), 4, -1), method="mean"), len(draws)
        )
    columns = {"mean": draws.mean(0), "se": deviations / np.sqrt(sample), "sd": deviations}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)


def effects(layout: Layout, draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Give each level's distance from the mean over the levels, and each covariate's slope."""
    sigma, labels, columns = draws["sigma"][:, None], [("Intercept", "")], [draws["Intercept"]]
    for term in layout.formula.fixed:
        values = sigma * draws[term.name].reshape(len(sigma), -1)
        if layout.has_covariate(term):
            contrasts, products = layout.contrasts(term), layout.products(term)
            slopes = values / products.std(0)
            values = slopes @ contrasts.reshape(len(contrasts), -1)
            columns[0] = columns[0] - slopes @ products.mean(0)
        cells = product(*(x.levels for x in layout.factors(term).values()))
        labels += [(term.name, ", ".join(cell)) for cell in cells]
        columns.append(values)
    index = pd.MultiIndex.from_tuples([*labels, ("sigma", "")], names=["term", "level"])
    return _summary(np.column_stack([*columns, sigma]), index)


def cell_means(layout: Layout, draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Add up the factors' effects for each combination of their levels."""
    factors = {k: x for term in layout.formula.fixed for k, x in layout.factors(term).items()}
    if not factors:
        raise ValueError("The formula has no factor, and so no cells. Use estimates().")
    index = pd.MultiIndex.from_product(
        [x.levels for x in factors.values()], names=[part.name for part in factors]
    )
    shape = [len(x.levels) for x in factors.values()]
    codes = dict(zip(factors, np.indices(shape).reshape(len(shape), -1), strict=True))
    total = np.zeros((len(draws["sigma"]), len(index)))
    for term in layout.formula.fixed:
        if layout.has_covariate(term):
            # With every covariate at its mean, a centred product is not at zero.
            products = layout.products(term)
            offsets = products.mean(0) / products.std(0)
            total -= draws[term.name].reshape(len(total), -1) @ offsets[:, None]
        else:
            total += np.moveaxis(draws[term.name], 0, -1)[tuple(codes[x] for x in term.parts)].T
    return _summary(draws["Intercept"][:, None] + draws["sigma"][:, None] * total, index)
