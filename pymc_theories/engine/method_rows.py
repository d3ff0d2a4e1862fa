"""Run every method on one model, and read the fits that a user already has."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.density.audit import Potentials
from pymc_theories.density.graph import ModelGraph
from pymc_theories.engine.evidence import audited, fit_model, single_problem
from pymc_theories.engine.fit import Fit, recorder
from pymc_theories.engine.methods import REGISTRY
from pymc_theories.engine.problem import EvidenceProblem
from pymc_theories.errors import InvalidModelError
from pymc_theories.estimators.base import Effort, pool_replicates

KINDS = {name: recipe.kind for name, recipe in REGISTRY.items() if name != "auto"}
METHODS = tuple(KINDS)

type Row = dict[str, Any]


def timed_row(fit: Callable[[], Fit]) -> Row:
    """Run one method, and note its result and its time."""
    start, found = time.perf_counter(), fit()
    numbers = {"log_evidence": found.log_evidence, "se": found.se, "kind": found.kind}
    return numbers | {"seconds": time.perf_counter() - start, "doubt": found.doubt or ""}


def by_method(
    problem: EvidenceProblem, method: str, effort: Effort, rng: np.random.Generator
) -> Fit:
    """Fit a single unit. A method that does not apply gives no number, and says why."""
    try:
        problem.check_method(method)
    except InvalidModelError as error:
        return Fit(method, KINDS[method], doubt=str(error))
    return problem.fit([0], [rng], method, effort, recorder([]), 4)[0]


def model_rows(
    model: ModelGraph,
    fits: Mapping[str, Any],
    effort: Effort,
    potentials: Potentials,
    rng: np.random.Generator,
) -> dict[str, Row]:
    """Give a row for each of our methods, and then for each of the user's fits."""
    problem = single_problem(*audited(model, potentials))
    streams = dict(zip([*METHODS, *fits], rng.spawn(len(METHODS) + len(fits)), strict=True))

    def given(label: str) -> Fit:
        return _reported(fits[label]) or fit_model(
            model, "auto", effort, fits[label], potentials, streams[label]
        )

    # The user's fits come first, so that one of another model is refused before the long work.
    theirs = {label: timed_row(lambda x=label: given(x)) for label in fits}  # type: ignore[misc]
    ours = {m: timed_row(lambda x=m: by_method(problem, x, effort, streams[x])) for m in METHODS}  # type: ignore[misc]
    return ours | theirs


def fit_label(fit: Any) -> str:
    """Name a user's fit after the call that made it."""
    return (
        "pm.sample_smc"
        if _reported(fit)
        else "pm.sample"
        if isinstance(fit, xr.DataTree)
        else "pm.fit"
    )


def _reported(fit: Any) -> Fit | None:
    """Read the evidence that ``pm.sample_smc`` stored, with an error from its chains' spread."""
    stats: Any = fit.children.get("sample_stats", {}) if isinstance(fit, xr.DataTree) else {}
    if "log_marginal_likelihood" not in stats:
        return None
    # In each of PyMC's layouts a chain's value is its only one that is not NaN.
    values = np.hstack([*stats["log_marginal_likelihood"].values.ravel()]).astype(float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return Fit(
            "smc",
            "estimate",
            values[0] if len(values) else np.nan,
            doubt="one chain gives no error bar",
        )
    return Fit("smc", "estimate", *pool_replicates(values))
