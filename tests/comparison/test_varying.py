"""Varying effects, by the units' reused draws, against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.comparison.coupling import passes
from pymc_theories.estimators.tied.unit_proposals import UnitProposals
from tests.comparison.normal import EFFECT, NULL, QUIET, assert_close, joint, sites, study, varying
from tests.problems.truth import log_normal

HALF = (np.arange(200) + 0.5) / 200


def half_normal(effect, scale=0.5, **options):
    return pmt.Varying(effect, sd=pm.HalfNormal.dist(scale), **options)


@pytest.fixture(autouse=True)
def without_the_fallback(monkeypatch):
    monkeypatch.setattr(passes, "_checked_passes", lambda *_: pytest.fail("It fell back."))


def over_group(log_likelihoods, grid, means, sds):
    """Average over a mean ~ N(0, 1) and equally likely spreads, given likelihoods on a grid."""
    top = log_likelihoods.max(1)
    terms = []
    for sd in sds:
        edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
        cells = np.diff(special.ndtr((edges - means[:, None]) / sd))
        each = np.log(cells @ np.exp(log_likelihoods - top[:, None]).T + 1e-300)
        terms.append(each.sum(1) + log_normal(means))
    return special.logsumexp(terms, b=(means[1] - means[0]) / len(sds)) + top.sum()


@pytest.mark.parametrize(
    ("count", "spread", "scale"), [(40, 0, 0.3), (40, 0.2, 1e-4), (3, 0.2, 1), (100, 2, 1)]
)
def test_spreads_from_none_to_wide(count, spread, scale):
    rows, prior = sites(count, spread=spread), stats.halfnorm(0, scale)
    result = pmt.compare([EFFECT, NULL], study(rows, half_normal("d", scale)), **QUIET)
    assert_close(result, {"effect": varying(rows, prior), "null": varying(rows, prior, 0)})


def test_trajectory_influence_and_draws_with_an_outlier():
    rows, prior = sites(12), stats.halfnorm(0, 0.5)
    rows.loc[5, "y"] = 4.0
    result = pmt.compare([EFFECT, NULL], study(rows, half_normal("d")), **QUIET)
    running = result.trajectory().sel(theory="effect")
    truth = [varying(rows[: i + 1], prior) for i in range(12)]
    assert (abs(running["log_evidence"] - truth) < 4 * running["se"] + 5e-3).all()
    assert running["se"].max() < 0.1
    sign = 1 if result.table.index[0] == "effect" else -1
    leads = [varying(rows.drop(i), prior) - varying(rows.drop(i), prior, 0) for i in range(12)]
    found = result.influence()
    assert (abs(sign * found["lead_without"] - leads) < 4 * found["lead_without_se"] + 5e-3).all()
    sds = prior.ppf(HALF)
    weights = special.softmax([joint(rows, 1, sd) for sd in sds])
    covs = [1 + sd**2 * np.eye(12) for sd in sds]
    means = [cov @ np.linalg.solve(cov + np.diag(rows["se"] ** 2), rows["y"]) for cov in covs]
    drawn = result.idata("effect").posterior["d_unit"].mean(("chain", "draw"))
    np.testing.assert_allclose(drawn, weights @ means, atol=0.05)


def test_a_subject_with_two_modes_and_a_subject_with_one_trial():
    def build(unit):
        power, y = unit
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d") ** power + pm.Normal("own", 0, 0.1), 0.2, observed=y)
        return model

    rng, grid = np.random.default_rng(0), np.linspace(-4, 4, 1601)
    units = [(1, rng.normal(rng.normal(0.1, 0.5), 0.2, 8)) for _ in range(8)]
    units += [(2, rng.normal(0.6, 0.2, 20)), (1, np.array([0.3]))]
    fits = [
        stats.multivariate_normal(y, 0.04 * np.eye(len(y)) + 0.01).logpdf(
            np.outer(grid**power, np.ones(len(y)))
        )
        for power, y in units
    ]
    truth = over_group(np.array(fits), grid, grid[400:1201:4], stats.halfnorm(0, 0.5).ppf(HALF))
    found = pmt.Study("s", build, dict(enumerate(units)), pooling=half_normal("d"))
    assert_close(pmt.compare([EFFECT], found, **QUIET), {"effect": truth})


def test_an_outlier_that_may_be_a_lapse_spares_the_others_a_wide_spread():
    def build(y):
        with pm.Model() as model:
            d = pm.Normal("d")
            pm.NormalMixture("y", [1 - 1e-12, 1e-12], [d, 0.0], [0.02, 5.0], observed=y)
        return model

    ys, grid = np.r_[np.random.default_rng(0).normal(0, 0.05, 29), 3.0], np.linspace(-1, 4, 2501)
    fits = np.logaddexp(
        log_normal(ys[:, None], grid, 0.02), log_normal(ys[:, None], 0, 5) - 12 * np.log(10)
    )
    sds = stats.halfnorm(0, 0.5).ppf((np.arange(600) + 0.5) / 600)
    truth = over_group(fits, grid, grid[400:700:2], sds[sds < 1]) + np.log((sds < 1).mean())
    found = pmt.Study("s", build, dict(enumerate(ys)), pooling=half_normal("d"))
    assert_close(pmt.compare([EFFECT], found, **QUIET), {"effect": truth})


def test_a_shared_noise_beside_a_varying_mean():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d"), pm.LogNormal("noise"), observed=y)
        return model

    rng = np.random.default_rng(0)
    ys = rng.normal(rng.normal(0.5, 0.4, (10, 1)), 0.7, (10, 6))
    log_noise, terms = np.linspace(-1, 0.4, 71), []
    for noise in np.exp(log_noise):
        rows = pd.DataFrame({"y": ys.mean(1), "se": noise / 6**0.5})
        within = log_normal(ys, ys.mean(1, keepdims=True), noise).sum() - 10 * log_normal(
            0, 0, noise / 6**0.5
        )
        terms.append(
            within
            + special.logsumexp(
                [joint(rows, 1, x) for x in stats.halfnorm(0, 0.5).ppf(HALF[2::5])], b=1 / 40
            )
        )
    truth = special.logsumexp(terms + log_normal(log_noise), b=0.02)
    found = pmt.Study(
        "s", build, dict(enumerate(ys)), pooling=[half_normal("d"), pmt.Shared("noise")]
    )
    assert_close(pmt.compare([EFFECT], found, **QUIET), {"effect": truth})


def test_theories_that_differ_in_the_group_share_the_units_search(monkeypatch):
    search, calls = UnitProposals.of.__func__, []
    counted = classmethod(lambda *arguments: calls.append(1) or search(*arguments))
    monkeypatch.setattr(UnitProposals, "of", counted)
    rows = sites(10)
    theories = [pmt.Theory(str(x), {"d": pm.Normal.dist(0, x)}) for x in (0.3, 1, 3)]
    result = pmt.compare(theories, study(rows, half_normal("d")), **QUIET)
    assert len(calls) == 1
    assert_close(result, {str(x): varying(rows, stats.halfnorm(0, 0.5), x) for x in (0.3, 1, 3)})
    alone = pmt.compare(theories[2:], study(rows, half_normal("d")), **QUIET)
    assert alone.table["log_evidence"]["3"] == pytest.approx(result.table["log_evidence"]["3"])


def several(y):
    with pm.Model() as model:
        effects = [pm.Normal(name) for name in "abc"[: len(y)]]
        pm.Normal("y", pm.math.stack(effects), 0.3, observed=y)
    return model


def log_correlated(ys, sds, correlations):
    """Normal means with N(0, 1) priors, for draws of the spreads and the correlation matrix."""
    count, dim = ys.shape
    covs = sds[:, :, None] * correlations * sds[:, None] + 0.09 * np.eye(dim)
    mean, scatter = ys.mean(0), np.cov(ys.T, ddof=0) * count
    within = (count - 1) * np.linalg.slogdet(2 * np.pi * covs)[1] + dim * np.log(count)
    within += np.trace(np.linalg.solve(covs, scatter), axis1=1, axis2=2)
    between = covs / count + np.eye(dim)
    return (
        -(
            within
            + np.linalg.slogdet(2 * np.pi * between)[1]
            + np.linalg.solve(between, mean) @ mean
        )
        / 2
    )


@pytest.mark.parametrize(
    ("dim", "eta", "step"),
    [(2, 1.0, 1), (2, 2.0, -1), pytest.param(3, 2.0, 1, marks=pytest.mark.slow)],
)
def test_correlated_effects(dim, eta, step):
    names, (first, second) = list("abc"[:dim]), np.triu_indices(dim, 1)
    ys = np.random.default_rng(0).multivariate_normal(np.zeros(dim), 0.2 * np.eye(dim) + 0.2, 12)
    u = stats.qmc.Sobol(dim + len(first), rng=0).random(2 ** (4 * dim + 8))

    def truth(low, high):
        matrices, r = np.tile(np.eye(dim), (len(u), 1, 1)), 2 * u[:, dim:] - 1
        r[:, 0] = low + (high - low) * u[:, dim]
        matrices[:, first, second] = matrices[:, second, first] = r
        is_valid = np.linalg.eigvalsh(matrices)[:, 0] > 0
        weights = np.linalg.det(matrices[is_valid]) ** (eta - 1)
        sds = stats.halfnorm(0, 0.5).ppf(u[is_valid, :dim])
        return special.logsumexp(
            log_correlated(ys, sds, matrices[is_valid]), b=weights / weights.sum()
        )

    pooling = [*map(half_normal, names[::step]), pmt.Correlated(names, eta)]
    stated = {"free": pmt.Present(), "apart": pmt.Absent(), "together": pmt.Positive()}
    theories = [pmt.Theory(name, {"a_b_corr": x}) for name, x in stated.items()]
    result = pmt.compare(
        theories, pmt.Study("s", several, dict(enumerate(ys)), pooling=pooling), **QUIET
    )
    assert_close(result, {"free": truth(-1, 1), "apart": truth(0, 0), "together": truth(0, 1)})
    drawn = result.idata("free").posterior["b_unit"].mean(("chain", "draw"))
    assert np.corrcoef(drawn, ys[:, 1])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("pooling", "message"),
    [
        (lambda: [half_normal("a"), pmt.Correlated(["a", "b"])], "must list Varying\\('b'"),
        (lambda: [pmt.Correlated(["a"])], "from 2 to 6"),
        (lambda: [pmt.Correlated(["a", "b"], eta=0)], "above zero"),
    ],
)
def test_correlations_that_make_no_sense(pooling, message):
    with pytest.raises(ValueError, match=message):
        pmt.Study("s", several, {0: [0, 0], 1: [1, 1]}, pooling=pooling())


def test_a_factor_needs_no_coding_and_its_levels_have_names():
    labels = ["patient", "control", " Patient", "sibling"] * 3
    rows = sites(12).assign(group=labels)
    codes = pd.get_dummies(rows["group"].str.strip().str.lower()).to_numpy()[:, 1:] - 1 / 3
    rows["y"] += codes[:, 0]
    pooling = half_normal("d", covariates={"group": pm.Normal.dist(0, 2)})
    theories = [
        pmt.Theory("differ"),
        pmt.Theory("patients only", {"d_group[sibling]": pmt.Absent()}),
        pmt.Theory("same", {"d_group": pmt.Absent()}),
    ]
    truth = {
        name: varying(rows, stats.halfnorm(0, 0.5), extra=4 * codes[:, :count] @ codes[:, :count].T)
        for name, count in (("differ", 2), ("patients only", 1), ("same", 0))
    }
    result = pmt.compare(theories, study(rows, pooling), **QUIET)
    assert_close(result, truth)
    assert list(result.idata("differ").posterior["d_group_level"]) == ["patient", "sibling"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a"] * 4, "'a' throughout"), (["a", "b", None, "a"], "unit 2"), ([1, 2, "x", 1], "unit 2")],
)
def test_a_factor_with_a_fault(labels, message):
    pooling = half_normal("d", covariates={"group": pm.Normal.dist()})
    with pytest.raises(ValueError, match=message):
        pmt.compare([EFFECT], study(sites(4).assign(group=labels), pooling), **QUIET)


def test_sensitivity_reuses_the_units_draws():
    def effect(width):
        return pmt.Theory("effect", {"d": pm.Normal.dist(0, width)})

    rows, prior = sites(30, mean=0.5), stats.halfnorm(0, 0.5)
    widths = np.geomspace(0.02, 5, 20)
    found = pmt.sensitivity(
        [effect, NULL], study(rows, half_normal("d")), {"width": widths}, **QUIET
    ).table
    truth = np.array([varying(rows, prior, x) for x in widths]) - varying(rows, prior, 0)
    assert (abs(found["log_bf"] - truth) < 4 * found["se"]).all()
    assert found["refitted"].sum() <= 3


def test_a_categorical_column_of_numbers_is_a_factor():
    rows = sites(9).assign(group=pd.Categorical([1, 2, 10] * 3))
    codes = np.eye(3)[rows["group"].cat.codes][:, 1:] - 1 / 3
    rows["y"] += 1.5 * codes[:, 0]
    pooling = half_normal("d", covariates={"group": pm.Normal.dist()})
    truth = varying(rows, stats.halfnorm(0, 0.5), extra=codes @ codes.T)
    assert_close(pmt.compare([EFFECT], study(rows, pooling), **QUIET), {"effect": truth})
