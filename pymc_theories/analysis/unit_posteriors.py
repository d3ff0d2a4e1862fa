"""Read each unit's Gaussian posterior from a comparison, for parametric empirical Bayes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.analysis.effect_maps import normal_moments
from pymc_theories.analysis.moments import Gaussian, Likelihood
from pymc_theories.analysis.peb import PEB, peb, read_design
from pymc_theories.comparison.fitted_models import FittedModels
from pymc_theories.errors import suggestion
from pymc_theories.estimators.base import normalise
from pymc_theories.estimators.weights import judge
from pymc_theories.theory.effects import element_key

_MOST_NATS = 1.0
"""The error in the free energy that may pass in a study of few units."""
_MOST_SHIFT = 0.5
"""The error in a group effect that may pass, in its posterior standard deviations."""
_NOISE = 3
"""The standard errors of the draws that a difference must exceed before it counts."""
_LEAST_SAMPLE = 30
"""The check needs a unit's value only roughly, and the units of a large study keep few draws."""
_MOST_DIVERGENCE = 0.05
"""The divergence from a Gaussian that a skewness of 0.8, or an excess kurtosis of 1.5, gives.

Each unit may put the free energy off by as much.
"""


def checked_peb(
    fitted: FittedModels, theory: int, study: int, parameters: Sequence[str], **options: Any
) -> PEB:
    """Fit the group model to the units' moments, and refuse it if their draws contradict it."""
    arguments, draws = _moments(fitted, theory, study, parameters)
    labels, x = arguments["means"].index.tolist(), np.stack(draws)
    divergence = _divergence(x)
    try:
        group = peb(**arguments, **options)
    except ValueError as error:  # Such moments may leave the group model with no mode.
        if divergence.max() > _MOST_DIVERGENCE:
            error.add_note(_refusal(labels[divergence.argmax()], "that may be the cause"))
        raise
    design = read_design(options.get("design"), group.unit_means.index, True)[0].to_numpy()
    mean, variance = (np.asarray(x) for x in arguments["prior"])
    expected, root = design @ group.mean.to_numpy(), np.linalg.cholesky(group.between_cov)
    gaussian = Likelihood.divide(
        arguments["means"].to_numpy(),
        np.array(arguments["covariances"]),
        Gaussian.read((mean, variance), "The prior"),
    )
    log_bf, shrunk, _ = gaussian.update(expected, root)

    # Reweighting the draws to the fitted group prior gives what the Gaussians stand in for.
    inverse = np.linalg.inv(root)
    log_weights = (
        np.square((x - mean) / np.sqrt(variance)).sum(-1)
        - np.square((x - expected[:, None]) @ inverse.T).sum(-1)
    ) / 2 + np.log(np.sqrt(variance) / root.diagonal()).sum()
    judged = judge(log_weights, least_sample=_LEAST_SAMPLE, worth=x.shape[1] / 2)
    sound, weights = judged.sound, normalise(log_weights)[..., None]
    gaps = np.where(sound, judged.log_mean + judged.scatter**2 / 2 - log_bf, 0.0)
    # A unit pulls on the group effects in proportion to its shrunken mean.
    pulls = ((weights * x).sum(1) - shrunk) @ inverse.T @ inverse * sound[:, None]
    cov = group.cov.to_numpy()
    shifts = (design[:, :, None] * pulls[:, None]).reshape(len(x), -1) @ cov / np.sqrt(np.diag(cov))
    spreads = np.sqrt((weights**2 * ((x - shrunk[:, None]) @ inverse.T @ inverse) ** 2).sum(1))
    noise = (design[:, :, None] * (spreads * sound[:, None])[:, None]).reshape(len(x), -1)
    shift_se = np.linalg.norm(noise @ cov, axis=0) / np.sqrt(np.diag(cov))

    divergence = np.where(sound, 0.0, divergence)
    excess = abs(gaps.sum()) - _NOISE * np.linalg.norm(judged.se[sound])
    if divergence.max() > _MOST_DIVERGENCE:
        worst, harm = divergence.argmax(), "its moments cannot stand for it"
    elif excess > max(_MOST_NATS, _MOST_DIVERGENCE * len(x)):
        worst, harm = abs(gaps).argmax(), f"the free energy would be {abs(gaps.sum()):.1f} nats off"
    elif (abs(shifts.sum(0)) - _NOISE * shift_se).max() > _MOST_SHIFT:
        worst, harm = abs(shifts).max(1).argmax(), "a group effect would be biased"
    else:
        return group
    raise ValueError(_refusal(labels[worst], harm))


def _refusal(label: Any, harm: str) -> str:
    return (
        f"The posterior of unit {label!r} is far from Gaussian, so {harm}. Fit the hierarchy "
        "itself, with pooling=pmt.Varying(...)."
    )


def _divergence(x: np.ndarray) -> np.ndarray:
    """Estimate each unit's greatest marginal divergence from a Gaussian, less the draws' noise.

    It is skewness² / 12 + kurtosis² / 48, from the Edgeworth series.
    """
    z = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    skewness, kurtosis = (
        np.maximum(abs(moment) - _NOISE * np.sqrt(2 * variance / x.shape[1]), 0)
        for moment, variance in (((z**3).mean(1), 6), ((z**4).mean(1) - 3, 24))
    )
    return (skewness**2 / 12 + kurtosis**2 / 48).max(-1)


def _moments(
    fitted: FittedModels, theory: int, study: int, parameters: Sequence[str]
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Give the arguments of `peb` that describe the units, and each unit's draws."""
    totals, fitter = fitted.totals, fitted.fitter
    [branch, *others] = totals.branches_of(theory)
    rows = totals.rows(np.array([branch]))[0, totals.span(study)]
    if others or totals.fits["coupled"][rows].any() or len(totals.doubts(np.array([branch]))):
        raise ValueError(
            "PEB needs a theory with no Agnostic bet, soundly fitted with pooling='independent'."
        )
    run_draws = fitted.run_draws(int(totals.fits["run"][rows[0]]))
    units, draws = fitted.units[totals.span(study)], []
    priors: dict[object, pd.DataFrame] = {}
    for unit in units:
        group = run_draws.places[unit][0]
        graph = group.template.graph
        for name in parameters if group not in priors else ():
            if name not in graph.latent:
                raise ValueError(
                    f"{name!r} is not a free variable under this theory. "
                    f"{suggestion(name, graph.latent)}"
                )
            own = normal_moments(graph.latent[name])
            is_restricted = fitter.prepared[run_draws.run].problems[0].prior is not None
            if own is None or is_restricted or group.template.varies([graph.latent[name]]):
                raise ValueError(
                    f"PEB needs one unrestricted normal prior on {name!r} for all units. Use "
                    "pmt.Varying."
                )
            keys = [element_key(name, i, graph) if i else name for i in np.ndindex(own.shape[1:])]
            priors[group] = pd.concat([priors.get(group), pd.DataFrame(own.reshape(2, -1).T, keys)])
        values = run_draws.parameters(unit)
        draws.append(
            np.hstack([values[name].reshape(len(values[name]), -1) for name in parameters])
        )
    prior, *rest = priors.values()
    if not all(prior.equals(other) for other in rest):
        raise ValueError("The units' priors on these parameters differ. PEB needs the same in all.")
    return {
        "means": pd.DataFrame(
            [x.mean(0) for x in draws],
            pd.Index([label for _, label in units], name="unit"),
            prior.index,
        ),
        "covariances": [np.atleast_2d(np.cov(x, rowvar=False)) for x in draws],
        "prior": (prior[0], prior[1] ** 2),
        "log_evidence": totals.fits["log_evidence"][rows],
    }, draws
