import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.paradigms import Correlation, ReportedR
from tests.paradigms.tools import assert_log_bf, compared, log_likelihood

IRIS, ATTITUDE = (-0.117569784133002, 150), (0.623678164500211, 30)
PAIRS = pd.DataFrame({"x": [1, 2, 4, 7, 8], "y": [2.0, 1.5, 5, 4, 9]})


def reported(r, n):
    return pd.DataFrame({"r": np.atleast_1d(r), "n": n})


def density(r, n, rho):
    """Hotelling's form of the log density of r."""
    constant = np.log(n - 2) + special.gammaln(n - 1) - special.gammaln(n - 0.5)
    powers = (n - 1) / 2 * np.log1p(-(rho**2)) + (n - 4) / 2 * np.log1p(-(r**2))
    series = np.log(special.hyp2f1(0.5, 0.5, n - 0.5, (1 + rho * r) / 2) / np.sqrt(2 * np.pi))
    return constant + powers + series - (n - 1.5) * np.log1p(-rho * r)


# The two-sided values are from the R package BayesFactor, and the others from quadrature.
@pytest.mark.parametrize(
    ("sample", "kappa", "prediction", "log_bf"),
    [
        (IRIS, 1 / 3, pmt.Present(), -0.675272859),
        (IRIS, 1, pmt.Positive(), -3.131473966),
        (ATTITUDE, 1, pmt.Present(), 4.978197180),
        (ATTITUDE, 1 / 3, pmt.Negative(), -2.311861468),
    ],
)
def test_bayes_factors_match_the_r_package(sample, kappa, prediction, log_bf):
    assert_log_bf(ReportedR(kappa=kappa), reported(*sample), {"rho": prediction}, log_bf)


@pytest.mark.parametrize("rho", [-0.999, 0.0, 0.6, 0.99999])
def test_the_likelihood_is_the_exact_density_of_r(rho):
    r, n = np.array([0.99999, -0.9, 0.2, 0.7, -0.99]), np.array([3, 3, 4, 11, 40])
    found = log_likelihood(ReportedR()(reported(r, n)), {"rho": rho})
    assert found == pytest.approx(density(r, n, rho).sum(), abs=1e-8)


@pytest.mark.parametrize("r", [0.001, 0.999999])
def test_a_million_pairs_leave_fishers_z_normal(r):
    # Then the evidence is the prior's density at r.
    table = compared(ReportedR(), reported(r, 10**6)).table
    expected = stats.beta.logpdf(r, 3, 3, -1, 2)
    assert abs(table.log_evidence["effect"] - expected) < 4 * table.se["effect"] + 1e-4
    assert table.log_evidence["null"] == pytest.approx(stats.beta.logpdf(r, 499999, 499999, -1, 2))


def test_raw_data_give_their_r_whatever_the_order_and_units():
    expected = density(stats.pearsonr(PAIRS.x, PAIRS.y).statistic, 5, 0.4)
    for paradigm, data in (
        (Correlation("x", "y"), PAIRS),
        (Correlation("y", "x"), PAIRS[::-1] * 1e200),
        (Correlation("x", "y"), PAIRS.assign(x=1e9 + PAIRS.x)),
    ):
        assert log_likelihood(paradigm(data), {"rho": 0.4}) == pytest.approx(expected)


def test_both_simulators_follow_the_density():
    grid = np.linspace(-1, 1, 2001)[1:-1]
    cumulative = np.cumsum(np.exp(density(grid, 5, 0.6))) / 1000
    raw = Correlation().simulate(pd.DataFrame({"id": range(10_000)}), {"rho": 0.6}, 1)
    for r in (
        ReportedR().simulate(reported([0] * 2000, 5), {"rho": 0.6}, 1).r,
        stats.pearsonr(*(raw[x].to_numpy().reshape(-1, 5) for x in "xy"), axis=1).statistic,
    ):
        assert stats.kstest(r, lambda x: np.interp(x, grid, cumulative)).pvalue > 0.001


@pytest.mark.slow
def test_correlations_vary_between_units_on_fishers_scale():
    labs = reported([0.3, -0.1, 0.5], [40, 25, 30]).assign(lab=[*"abc"])
    spread = pm.HalfNormal.dist(0.5)
    study = pmt.Study("labs", ReportedR(), labs, by="lab", pooling=pmt.Varying("rho", sd=spread))
    table = pmt.compare(pmt.Theory("any"), study, random_seed=1, progressbar=False).table
    grid, z = (np.arange(100) + 0.5) / 100, np.linspace(-1.5, 1.8, 3301)
    centre = np.arctanh(stats.beta.ppf(grid, 3, 3, -1, 2))[:, None, None]
    # The unconstrained scale of an interval is the logit, which is twice Fisher's z.
    units = centre + stats.halfnorm.ppf(grid, 0, 0.5)[:, None] * stats.norm.ppf(grid) / 2
    each = [
        np.interp(units, z, np.exp(density(r, n, np.tanh(z)))).mean(-1)
        for r, n in zip(labs.r, labs.n, strict=True)
    ]
    expected = np.log(np.prod(each, 0).mean())
    assert abs(table.log_evidence["any"] - expected) < 4 * table.se["any"] + 0.003


@pytest.mark.slow
def test_sample_size_grows_the_rows_behind_r():
    paradigm = Correlation("x", "y")
    found = pmt.sample_size(
        paradigm.theories(),
        pmt.Study("pilot", paradigm, PAIRS),
        [4, 60],
        design_prior={"effect": {"rho": 0.8}},
        simulations=2,
        random_seed=1,
        progressbar=False,
    )
    assert found.table.loc["effect", "strong"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Correlation("x", "x"), "must be different columns"),
        (lambda: Correlation(kappa=0), "kappa must be a number above zero"),
        (lambda: Correlation()(PAIRS[:2]), "3 or more rows"),
        (lambda: Correlation()(PAIRS.assign(y=0.1)), "'y' is 0.1 in every row"),
        (lambda: Correlation()(PAIRS.assign(y=3 - PAIRS.x / 7)), "'x' and 'y' lie exactly on"),
        (lambda: Correlation()(PAIRS.assign(y=[1, 2, None, 4, 3])), "'y' has no value in row 2"),
        (lambda: Correlation()(PAIRS.assign(x=["1", "2,5", "3", "4", "5"])), "'x' holds '2,5'"),
        (lambda: Correlation(priors={"rho": pm.Normal.dist()})(PAIRS), "between -1 and 1"),
        (lambda: Correlation().simulate(PAIRS, {"rho": 2}), "between -1 and 1"),
        (lambda: ReportedR()(reported(1, 20)), "'r' holds 1 in row 0.*more digits"),
        (lambda: ReportedR()(reported(0.3, 2)), "'n' holds 2"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
