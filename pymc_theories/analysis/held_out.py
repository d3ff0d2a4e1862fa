"""Score further observations of a study's units by each theory's posterior."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from pymc_theories.analysis.cross_validation import pointwise, pointwise_refits
from pymc_theories.analysis.cross_validation.new_data import NewData, Reading
from pymc_theories.analysis.cross_validation.pointwise import Pointwise
from pymc_theories.comparison.fitted_models import FittedModels
from pymc_theories.comparison.run_draws import RunDraws
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.estimators.weights import missed_mass


def held_out(fitted: FittedModels, study: int, data: Any) -> pd.DataFrame:
    """Sum each new observation's log posterior predictive density, for every theory."""
    totals, plan, rows = fitted.totals, fitted.fitter.plan, {}
    new = NewData(plan, plan.studies[study], data)
    for i, theory in enumerate(plan.theories):
        branches = totals.branches_of(i)
        fitted.weigh(branches, 0.0, "posterior")  # Raises if there is no posterior.
        branches = branches[np.isfinite(totals.scores(branches))]
        numbers = [fitted.run_at(branch, totals.edges[study]) for branch in branches]
        runs = {run: fitted.run_draws(run) for run in numbers}
        with np.errstate(all="ignore"):
            scored = {run: _scored(x, new.readings(theory, x)) for run, x in runs.items()}
            parts = [scored[run] for run in numbers]
            each, error = pointwise.mixed(totals, branches, parts)
            rows[theory.name] = {
                "elpd": each.sum(),
                "se": error,
                "sampling_se": np.sqrt(len(each) * each.var()),
                "observations": len(each),
                "refitted": np.any([part.refitted for part in parts], 0).sum(),
                "doubtful": bool(np.isinf(error) or len(totals.doubts(branches))),
                "kind": "approximate" if totals.kind(branches) == "approximate" else "estimate",
            }
    return (
        pd.DataFrame.from_dict(rows, orient="index")
        .rename_axis("theory")
        .sort_values("elpd", ascending=False)
    )


def _scored(run_draws: RunDraws, readings: Mapping[Unit, Reading]) -> Pointwise:
    found = {unit: _averaged(run_draws, unit, reading) for unit, reading in readings.items()}
    pointwise_refits.refit(run_draws, found, partial(_with_one, readings))
    return Pointwise.join(list(found.values()))


def _averaged(run_draws: RunDraws, unit: Unit, reading: Reading) -> Pointwise:
    fit, size, probes = run_draws.fits[unit], run_draws.settings.draws, run_draws.probes(unit)
    posterior = partial(reading.log_likelihood, fit.draws)
    count = posterior(slice(0, 1)).shape[1]

    def missed(log_mean: np.ndarray) -> np.ndarray:
        lost, total = np.zeros(count), run_draws.probe_count if probes else 0
        old = run_draws.log_likelihood(unit, probes)
        rows = run_draws.rows(unit)
        for before, after in zip(
            pointwise.chunks(old, 0, total, count + rows),
            pointwise.chunks(partial(reading.log_likelihood, probes), 0, total, count + rows),
            strict=True,
        ):
            gain = before.sum(1) - fit.log_evidence
            lost += missed_mass(log_mean, size, after.T + gain, -gain) * len(after) / total
        return lost

    found = pointwise.averaged(posterior, size, count, fit, missed)
    if not run_draws.parameters(
        unit
    ):  # With nothing free, an impossible observation is exactly so.
        found.sound[:] = True
        found.own_se[:] = 0.0
    return found


def _with_one(
    readings: Mapping[Unit, Reading], graph: ModelGraph, unit: Unit, index: Variable
) -> ModelGraph:
    reading = readings[unit]
    given = reading.given({**graph.latent, **graph.deterministics}, 0)
    return pointwise_refits.with_one(graph, reading.graph(), given, index, reading.skipped)
