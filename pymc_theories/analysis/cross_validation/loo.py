"""Leave-one-out cross-validation by importance sampling, with refits where that fails."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pymc_theories.analysis.cross_validation import pointwise, pointwise_refits
from pymc_theories.analysis.cross_validation.group_likelihoods import group_likelihoods
from pymc_theories.analysis.cross_validation.partitions import Partition
from pymc_theories.analysis.cross_validation.pointwise import Evaluate, Pointwise
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.fitted_models import FittedModels
from pymc_theories.comparison.run_draws import RunDraws
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.comparison.totals import mix
from pymc_theories.density.audit import Prior
from pymc_theories.density.forward import Values
from pymc_theories.engine.fit import Fit
from pymc_theories.estimators.base import log_mean_exp
from pymc_theories.estimators.weights import missed_mass, without_each

COLUMNS = ("elpd_loo", "loo_mcse", "loo_se", "p_loo", "bad_k", "refitted")
_STRETCHES = np.geomspace(1.5, 30, 64)
"""How far some draws are moved from their mean, to find the edges of the likelihood's support."""


def loo(fitted: FittedModels, theory: int, partition: Partition) -> dict[str, float]:
    """Give a theory's `COLUMNS`."""
    totals = fitted.totals
    branches = totals.branches_of(theory)
    if not np.isfinite(totals.total(branches).value):
        return dict.fromkeys(COLUMNS, np.nan)
    if partition.name == "unit":
        return _by_unit(fitted, theory)
    branches = branches[np.isfinite(totals.scores(branches))]
    numbers = totals.fits["run"][totals.rows(branches)].tolist()
    with np.errstate(all="ignore"):
        runs = {run: _of_run(fitted, run, partition) for run in np.unique(numbers).tolist()}
    found = [[runs[r][unit] for r, unit in zip(own, fitted.units, strict=True)] for own in numbers]
    parts = [Pointwise.join([inverse for inverse, _ in own]) for own in found]
    each, error = pointwise.mixed(totals, branches, parts)
    scores, within = totals.scores(branches), [np.concatenate([x for _, x in own]) for own in found]
    values: tuple[Any, ...] = (
        -each.sum(),
        error,
        np.sqrt(len(each) * each.var()),
        (mix(within + scores[:, None])[0] - mix(scores)[0] + each).sum(),
        np.any([~part.sound for part in parts], 0).sum(),
        np.any([part.refitted for part in parts], 0).sum(),
    )
    return dict(zip(COLUMNS, values, strict=True))


def _by_unit(fitted: FittedModels, theory: int) -> dict[str, float]:
    """Add up each unit's log probability given the others, which the comparison has found."""
    found = dict.fromkeys(COLUMNS, np.nan)
    runs = fitted.fitter.runs_of(fitted.fitter.plan.theories[theory])
    prepared = [fitted.fitter.prepared[run] for run in runs]
    # The constant of an improper prior cancels only if the units share the variable.
    if any(x.density.audit.named(Prior.IMPROPER) for own in prepared for x in own.problems):
        return found
    table = fitted.totals.left_out(theory)
    each, bad = table["own"].to_numpy(), table["doubtful"] | ~np.isfinite(table["se"])
    # The errors of tied units come from the same draws, so they may all have one sign.
    is_tied = len(fitted.totals.branches_of(theory)) > 1 or any(
        isinstance(x, Coupled) for x in prepared
    )
    error = np.inf if bad.any() else np.linalg.norm(table["se"], 1 if is_tied else 2)
    values: tuple[Any, ...] = each.sum(), error, np.sqrt(len(each) * each.var()), bad.sum()
    return found | dict(zip(("elpd_loo", "loo_mcse", "loo_se", "bad_k"), values, strict=True))


def _of_run(
    fitted: FittedModels, run: int, partition: Partition
) -> dict[Unit, tuple[Pointwise, np.ndarray]]:
    run_draws, found = fitted.run_draws(run), {}
    codes = {unit: partition.codes.get((run_draws.run.theory, unit)) for unit in run_draws.fits}
    scores, is_tied = fitted.fitter.results[run_draws.run], isinstance(run_draws.prepared, Coupled)
    for (unit, fit), (value, se) in zip(scores.fits.items(), scores.left_out, strict=True):
        inverse, _ = found[unit] = _of_unit(run_draws, unit, fit, codes[unit])
        is_known = fit.kind in ("exact", "estimate") and not fitted.fitter.is_improper
        # To leave out a unit's only observation is to leave out the unit, which has been done.
        if len(inverse.value) == 1 and is_known and np.isfinite(se):
            inverse.settle(0, -value, se * (not is_tied), se * is_tied)
    inverses = {unit: inverse for unit, (inverse, _) in found.items()}
    change = partial(pointwise_refits.without_one, codes)
    pointwise_refits.refit(run_draws, inverses, change)
    return found


def _of_unit(
    run_draws: RunDraws, unit: Unit, fit: Fit, codes: np.ndarray | None
) -> tuple[Pointwise, np.ndarray]:
    """Average each row's or group's inverse likelihood over the posterior, and its likelihood."""
    draws, size = run_draws.parameters(unit), run_draws.settings.draws
    likelihood = partial(_summed, run_draws, unit, codes)
    posterior = within = likelihood(draws)
    if codes is not None:
        rng = run_draws.settings.stream(run_draws.run.stream(), unit[0].name, unit[1], "groups")
        density = run_draws.problem(unit).density.take([run_draws.places[unit][2]])
        if (integrated := group_likelihoods(density, draws, size, codes, rng)) is not None:
            posterior, within = (x.__getitem__ for x in integrated)
    count, probes = posterior(slice(0, 1)).shape[1], run_draws.probes(unit)

    def missed(log_mean: np.ndarray) -> np.ndarray:
        # No posterior draw lies where one observation alone is impossible.
        lost = np.zeros(count)
        stretched = likelihood(_stretched(draws))
        for part in pointwise.chunks(stretched, 0, len(_STRETCHES), count):
            is_impossible = np.isneginf(part)
            lost[is_impossible[is_impossible.sum(1) == 1].any(0) & (count > 1)] = np.inf
        prior = likelihood(probes)
        for part in pointwise.chunks(prior, 0, run_draws.probe_count if probes else 0, count):
            others, reach = (
                without_each(part, 1).T - fit.log_evidence,
                fit.log_evidence - part.sum(1),
            )
            lost += missed_mass(log_mean, size, others, reach) * len(part) / run_draws.probe_count
        return lost

    sums = np.full(count, -np.inf)
    for part in pointwise.chunks(within, 0, size, count):
        sums = np.logaddexp(sums, log_mean_exp(part, 0) + np.log(len(part) / size))
    return pointwise.averaged(lambda some: -posterior(some), size, count, fit, missed), sums


def _summed(run_draws: RunDraws, unit: Unit, codes: np.ndarray | None, draws: Values) -> Evaluate:
    """Make the function that gives the log likelihood of each group, or of each row."""
    rows = run_draws.log_likelihood(unit, draws)
    if codes is None:
        return rows
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return lambda some: np.vstack(
        [(members @ x.T).T for x in pointwise.chunks(rows, some.start, some.stop, len(codes))]
    )


def _stretched(draws: Values) -> Values:
    found = {}
    for name, x in draws.items():
        some = x[np.arange(len(_STRETCHES)) * len(x) // len(_STRETCHES)]
        moved = x.mean(0) + ((some - x.mean(0)).T * _STRETCHES).T
        found[name] = moved if x.dtype.kind == "f" else some
    return found
