import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.distributions.shape_utils import change_dist_size
from scipy import integrate, special, stats

import pymc_theories as pmt
from pymc_theories.paradigms import EffectSize, ReportedMeans, ReportedT, TTest
from pymc_theories.paradigms.paradigm import draw
from tests.paradigms.tools import assert_log_bf, compared, log_evidence, log_likelihood

# R's `sleep` and `chickwts` data. The Bayes factors are from the R package BayesFactor.
SLEEP = pd.DataFrame(
    {
        "first": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2],
        "second": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    }
)
HORSEBEAN = [179, 160, 136, 227, 217, 168, 108, 124, 143, 140]
LINSEED = [309, 229, 181, 141, 260, 203, 148, 169, 213, 257, 244, 271]
CHICKS = pd.DataFrame({"value": HORSEBEAN + LINSEED, "feed": ["horsebean"] * 10 + ["linseed"] * 12})
SUMMARY = pd.DataFrame(
    {
        f"{name}{i}": [function(sample)]
        for i, sample in ((1, HORSEBEAN), (2, LINSEED))
        for name, function in (("mean", np.mean), ("sd", stats.tstd), ("n", len))
    }
)
BY_FEED = TTest(group="feed", groups=("horsebean", "linseed"))
WELCH = TTest(group="feed", groups=("horsebean", "linseed"), equal_variances=False)
LONG = SLEEP.reset_index(names="id").melt("id", var_name="drug").sample(frac=1, random_state=1)
BY_ID = TTest(group="drug", groups=("second", "first"), pair="id")
ONE = ReportedMeans(mean="mean", sd="std", n="count", baseline=1)
PAIRED = TTest(value="second", baseline="first")
WIDE = TTest(value="second", baseline="first", priors={"d": pm.Cauchy.dist(0, 1)})


@pytest.mark.parametrize(
    ("paradigm", "data", "prediction", "log_bf"),
    [
        (TTest(value="first"), SLEEP, pmt.Present(), -0.483111),
        (TTest(value="second", baseline=1), SLEEP, pmt.Present(), 0.369163),
        (PAIRED, SLEEP, pmt.Present(), 2.848327),
        (PAIRED, SLEEP, pmt.Positive(), 3.538549),
        (BY_ID, LONG, pmt.Positive(), 3.538549),
        (ONE, SLEEP[["second"]].describe().T, pmt.Present(), 0.369163),
        (WIDE, SLEEP, pmt.Present(), 2.913177),
        (BY_FEED, CHICKS, pmt.Negative(), 2.469822),
        (ReportedMeans(), SUMMARY, pmt.Negative(), 2.469822),
        (ReportedT(n=("n1", "n2")), SUMMARY.assign(t=-2.9340467), pmt.Present(), 1.787708),
        (ReportedT(), pd.DataFrame({"t": [4.0621277], "n": 10}), pmt.Present(), 2.848327),
    ],
)
def test_bayes_factors_match_the_r_package(paradigm, data, prediction, log_bf):
    model = paradigm(data)
    found = log_evidence(model, {"d": prediction}) - log_evidence(model, {"d": pmt.Absent()})
    assert found == pytest.approx(log_bf, abs=0.005)


@pytest.mark.parametrize("d", [-1.5, 0.0, 0.02, 2.0])
def test_the_t_likelihood_is_the_noncentral_t(d):
    tests = pd.DataFrame({"t": [0.3, 30, -2, 4, -3], "n": [2, 2, 3, 12, 30]})
    expected = stats.nct.logpdf(tests.t, tests.n - 1, d * np.sqrt(tests.n)).sum()
    assert log_likelihood(ReportedT()(tests), {"d": d}) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("t", "n"), [(50, 3), (50, 10**6), (0, 10**6)])
def test_extreme_statistics_match_the_integral_over_g(t, n):
    log_g = np.linspace(-30, 60, 901)
    spread = 1 + n * np.exp(log_g)
    fit = np.log1p(t**2 / (n - 1)) - np.log1p(t**2 / spread / (n - 1))
    prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=0.25) + log_g
    expected = special.logsumexp(n / 2 * fit - np.log(spread) / 2 + prior, b=0.1)
    assert_log_bf(ReportedT(), pd.DataFrame({"t": [t], "n": n}), {"d": pmt.Present()}, expected)


def raw_likelihood(d, log_sd_ratio):
    """Integrate the chicks' weights over a flat mean and a flat log SD."""
    unit = np.exp(np.linspace(2, 7, 81))[:, None, None]
    mean = np.linspace(50, 350, 101)[:, None]
    sds = np.exp(log_sd_ratio * (is_first := CHICKS.feed.to_numpy() == "horsebean"))
    sds /= np.sqrt(np.mean(sds**2))
    centres = mean + d * unit * is_first
    heights = stats.norm.logpdf(CHICKS.value.to_numpy(), centres, unit * sds).sum(-1)
    return special.logsumexp(heights)


def test_unequal_variances_give_the_likelihood_ratios_of_the_raw_data():
    d, ratio = -1.2, -0.4
    expected = raw_likelihood(d, ratio) - raw_likelihood(0, 0)
    swapped = TTest(group="feed", groups=("linseed", "horsebean"), equal_variances=False)
    summarised = ReportedMeans(equal_variances=False)(SUMMARY)
    for model, sign in (WELCH(CHICKS), 1), (summarised, 1), (swapped(CHICKS), -1):
        effect, null = (
            log_likelihood(model, {"d": x * d, "log_sd_ratio": x * ratio}) for x in (sign, 0)
        )
        assert effect - null == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_equal_variances_are_a_point_of_the_unequal_model():
    table = compared(WELCH, CHICKS).table
    found = (
        table.log_evidence["effect, equal variances"] - table.log_evidence["null, equal variances"]
    )
    assert abs(found - 1.787708) < 4 * table.se["effect, equal variances"]


def test_welchs_statistics_have_a_normalised_density_that_the_simulators_follow():
    paradigm, truth = ReportedMeans(equal_variances=False), {"d": 0.8, "log_sd_ratio": -0.6}
    design = SUMMARY.assign(n1=6, n2=14)
    variable = pm.do(paradigm(design), truth)["t"]
    axes = np.linspace(-8, 20, 141), np.linspace(-4, 2, 121)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)[:, :, None]
    density = np.exp(draw(pm.logp(variable, points)))[..., 0]
    x = paradigm.simulate(design.loc[[0] * 2000], truth, 1)
    t = stats.ttest_ind_from_stats(x.mean1, x.sd1, 6, x.mean2, x.sd2, 14, equal_var=False).statistic
    direct = draw(change_dist_size(variable, (2000,)), np.random.default_rng(1))
    for i, values in enumerate([t, np.log(x.sd1 / x.sd2)]):
        margin = np.trapezoid(density, axes[1 - i], axis=1 - i)
        below = integrate.cumulative_trapezoid(margin, axes[i], initial=0)
        assert below[-1] == pytest.approx(1, abs=1e-4)
        for drawn in (values, direct[:, i]):
            assert stats.kstest(np.interp(drawn, axes[i], below), "uniform").pvalue > 0.001


def test_simulated_rows_have_the_stated_effects():
    design = pd.DataFrame({"feed": ["horsebean", "linseed", "linseed"] * 20_000})
    groups = WELCH.simulate(design, {"d": 0.5, "log_sd_ratio": np.log(2)}, 1).groupby("feed").value
    expected = [[0.5, 2**0.5], [0, 0.5**0.5]]
    np.testing.assert_allclose(groups.agg(["mean", "std"]), expected, atol=0.03)
    design = pd.DataFrame({"id": np.arange(40_000) // 2, "drug": ["second", "first"] * 20_000})
    values = BY_ID.simulate(design, {"d": 0.5}, 1).value.to_numpy()
    differences = values[::2] - values[1::2]
    assert differences.mean() / differences.std() == pytest.approx(0.5, abs=0.03)


def test_an_estimate_under_a_cauchy_prior_has_a_voigt_evidence():
    model = EffectSize()(pd.DataFrame({"Estimate": [0.4], "SE": [0.15]}))
    expected = np.log(special.voigt_profile(0.4, 0.15, np.sqrt(0.5)))
    assert log_evidence(model) == pytest.approx(expected, abs=0.005)


def test_simulated_statistics_follow_the_noncentral_t():
    truth = stats.nct(20, 0.8 * np.sqrt(120 / 22))
    many = SUMMARY.loc[[0] * 2000]
    reported = ReportedT(n=("n1", "n2")).simulate(many, {"d": 0.8}, 1)
    assert stats.kstest(reported.t, truth.cdf).pvalue > 0.001
    x = ReportedMeans().simulate(many, {"d": 0.8}, 1)
    t = stats.ttest_ind_from_stats(x.mean1, x.sd1, x.n1, x.mean2, x.sd2, x.n2).statistic
    assert stats.kstest(t, truth.cdf).pvalue > 0.001
    raw = np.array([BY_FEED.simulate(CHICKS, {"d": 0.8}, seed).value for seed in range(200)])
    t = stats.ttest_ind(raw[:, :10], raw[:, 10:], axis=1).statistic
    assert stats.kstest(t, truth.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("paradigm", "design"),
    [
        (PAIRED, pd.DataFrame({"first": np.arange(400.0)})),
        (EffectSize(), pd.DataFrame({"se": [0.1] * 4})),
        (ReportedT(), pd.DataFrame({"n": [100] * 4})),
    ],
)
@pytest.mark.parametrize("d", [0.0, 0.3])
def test_the_generating_theory_wins(paradigm, design, d):
    model = paradigm(paradigm.simulate(design, {"d": d}, 2))
    log_bf = log_evidence(model, {"d": pmt.Positive()}) - log_evidence(model, {"d": pmt.Absent()})
    assert log_bf > 3 if d else log_bf < -1


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: TTest(group="feed"), "groups takes a list of 2"),
        (lambda: TTest(groups=("a", "b")), "name that too"),
        (lambda: BY_FEED(CHICKS[:11]), "2 or more rows in the group 'linseed'"),
        (lambda: BY_FEED(CHICKS.assign(value=3)), "do not vary"),
        (lambda: PAIRED(SLEEP.assign(second=SLEEP["first"] + 0.1)), "differences of 'second'"),
        (lambda: BY_ID(LONG.drop(3)), "'id' holds 3 in row 13.*no row in which 'drug' is 'first'"),
        (lambda: BY_ID(pd.concat([LONG, LONG[:1]])), "'id' holds .* several rows"),
        (lambda: TTest(equal_variances=False), "two independent groups"),
        (lambda: WELCH(CHICKS.assign(value=CHICKS.value.clip(None, 130))), "group 'linseed'"),
        (lambda: ReportedMeans(sd="sd"), "each of two groups"),
        (lambda: EffectSize()(pd.DataFrame({"estimate": [1], "se": 0})), "'se' holds 0"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
