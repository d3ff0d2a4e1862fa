"""Varying effects of units with several modes or a plateau, against quadrature."""

import numpy as np
import pymc as pm
import pytest
from pytensor import tensor as pt
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, assert_close, joint, sites
from tests.comparison.normal import study as sites_study
from tests.problems.truth import log_normal

QUANTILES = (np.arange(400) + 0.5) / 400


def varying(build, data, spread, *others):
    pooling = [pmt.Varying("d", sd=spread), *others]
    return pmt.Study("s", build, dict(enumerate(data)), pooling=pooling)


def around(mean, sds, grid, likelihoods):
    """Each unit's log likelihood of a mean and of each spread. The grid's end cells are endless."""
    edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
    return np.log(np.diff(special.ndtr((edges - mean) / sds[:, None])) @ likelihoods.T + 1e-300)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_two_outliers_give_the_spread_two_modes(seed):
    def build(y):
        with pm.Model() as model:
            pm.StudentT("y", nu=3, mu=pm.Normal("d"), sigma=0.1, observed=y)
        return model

    ys, grid = np.r_[np.random.default_rng(5).normal(0.3, 0.1, 9), 6, -5], np.linspace(-9, 9, 3601)
    sds = np.geomspace(0.01, 8, 300)
    prior = stats.halfnorm.logpdf(sds) + np.log(sds * np.log(sds[1] / sds[0]))
    each = around(0, sds, grid, stats.t.pdf(ys[:, None], 3, grid, 0.1))
    study = varying(build, ys, pm.HalfNormal.dist(1))
    result = pmt.compare([NULL], study, random_seed=seed, progressbar=False)
    assert_close(result, {"null": special.logsumexp(each.sum(1) + prior)})


@pytest.mark.slow
def test_units_that_cannot_tell_an_effects_sign():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d", 0.3, 1) ** 2, 0.15, observed=y)
        return model

    ys, grid = np.random.default_rng(5).normal(1, 0.15, 10) ** 2, np.linspace(-3, 3, 601)
    likelihoods, means = stats.norm.pdf(ys[:, None], grid**2, 0.15), np.linspace(-2, 2, 101)
    sds = stats.halfnorm(0, 0.5).ppf(QUANTILES)
    terms = [around(x, sds, grid, likelihoods).sum(1) + log_normal(x, 0.3) for x in means]
    result = pmt.compare([pmt.Theory("t")], varying(build, ys, pm.HalfNormal.dist(0.5)), **QUIET)
    assert_close(result, {"t": special.logsumexp(terms, b=0.04 / len(sds))})


def test_subjects_at_ceiling_under_a_vague_spread():
    def build(successes):
        with pm.Model() as model:
            pm.Binomial("y", 20, logit_p=pm.Normal("d"), observed=successes)
        return model

    counts, grid = np.array([20, 0, 20, 20, 19]), np.linspace(-25, 25, 1001)
    sds = stats.halfcauchy(0, 5).ppf((np.arange(2000) + 0.5) / 2000)
    each = around(0, sds, grid, stats.binom.pmf(counts[:, None], 20, special.expit(grid)))
    truth = special.logsumexp(each.cumsum(1), 0, 1 / len(sds))
    result = pmt.compare([NULL], varying(build, counts, pm.HalfCauchy.dist(5)), **QUIET)
    running = result.trajectory().sel(theory="null")
    assert (abs(running["log_evidence"] - truth) < 4 * running["se"] + 1e-3).all()


@pytest.mark.slow
def test_a_small_second_mode_beside_a_shared_effect():
    def build(unit):
        with pm.Model() as model:
            d = pm.Normal("d")
            pm.NormalMixture("y", [0.97, 0.03], [d, d - 2], 0.05, observed=unit[0])
            pm.Normal("w", pm.Normal("c"), 1, observed=unit[1])
        return model

    (y, w), eye = np.random.default_rng(2).normal(0, 0.8, (2, 8)), np.eye(8)
    is_second = (np.arange(256)[:, None] >> np.arange(8)) & 1
    chances = np.log(np.where(is_second, 0.03, 0.97)).sum(1)
    terms = [
        stats.multivariate_normal(y, 1 + (sd**2 + 0.0025) * eye).logpdf(-2 * is_second) + chances
        for sd in stats.halfnorm.ppf(QUANTILES)
    ]
    truth = special.logsumexp(terms, b=1 / 400) + stats.multivariate_normal.logpdf(w, cov=1 + eye)
    study = varying(build, zip(y, w, strict=True), pm.HalfNormal.dist(1), pmt.Shared("c"))
    assert_close(pmt.compare([EFFECT], study, **QUIET), {"effect": truth})


def test_a_running_total_far_from_where_all_the_units_end():
    rows = sites(30, 18, mean=3, spread=0.1).eval("se = 4 * se")
    rows.loc[0, "y"] += 4
    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(0.05))
    running = pmt.compare([EFFECT], sites_study(rows, pooling), **QUIET).trajectory().squeeze()
    sds = stats.halfnorm(0, 0.05).ppf(QUANTILES[10::20])
    truth = [special.logsumexp([joint(rows[:n], 1, x) for x in sds], b=0.05) for n in range(1, 9)]
    assert (abs(running["log_evidence"][:8] - truth) < 4 * running["se"][:8] + 1e-3).all()


def test_well_measured_studies_that_vary():
    rows = sites(9, 11, spread=0.8).eval("se = se / 2")
    studies = [sites_study(rows[i : i + 3], pmt.Shared("d"), str(i)) for i in (0, 3, 6)]
    blocks = np.kron(np.eye(3), np.ones((3, 3)))
    terms = [joint(rows, extra=x**2 * blocks) for x in stats.halfnorm(0, 0.5).ppf(QUANTILES)]
    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(0.5))
    result = pmt.compare([EFFECT], studies, pooling=pooling, **QUIET)
    assert_close(result, {"effect": special.logsumexp(terms, b=1 / 400)})


def test_a_users_own_linear_algebra_error_comes_through():
    calls = []

    @wrap_py([pt.dscalar], [pt.dscalar])
    def fragile(x):
        calls.append(1)
        if len(calls) == 3000:
            raise np.linalg.LinAlgError("mine")
        return np.array(x)

    def build(y):
        with pm.Model() as model:
            pm.Normal("y", fragile(pm.Normal("d")), 0.3, observed=y)
        return model

    with pytest.raises(np.linalg.LinAlgError, match="mine"):
        pmt.compare([EFFECT], varying(build, [0.1, 0.5, 0.9], pm.HalfNormal.dist(0.5)), **QUIET)
