import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, each, joint, mean_model, sites, study

ROWS = sites(20, mean=0.15, spread=0)


@pytest.mark.parametrize("found", [pmt.Study("s", mean_model, ROWS), study(ROWS, pmt.Shared("d"))])
def test_loo_aic_and_bic_of_a_normal_mean(found):
    table = pmt.compare([EFFECT, NULL], found, **QUIET).criteria().table
    best = each(ROWS.assign(y=ROWS["y"] - np.average(ROWS["y"], weights=ROWS["se"] ** -2)), 0).sum()
    loo = sum(joint(ROWS) - joint(ROWS.drop(i)) for i in ROWS.index)
    assert table.loc["effect", "elpd_loo"] == pytest.approx(loo, abs=0.15)
    assert table.loc["effect", ["aic", "bic"]].tolist() == pytest.approx(
        [2 - 2 * best, np.log(20) - 2 * best], abs=1e-3
    )
    null = joint(ROWS, 0)
    assert table.loc["null", ["elpd_loo", "aic", "bic"]].tolist() == pytest.approx(
        [null, -2 * null, -2 * null]
    )


def test_the_maximum_of_an_ill_conditioned_polynomial():
    x = np.linspace(0, 3, 40)
    powers, y = np.vander(x, 6), np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.2, 40)
    with pm.Model() as model:
        pm.Normal("y", powers @ pm.Normal("b", 0, 3, shape=6), pm.HalfNormal("sigma"), observed=y)
    best = stats.norm.logpdf(1, 0, 1) * 40 - 20 * np.log(np.linalg.lstsq(powers, y)[1][0] / 40)
    table = pmt.compare([pmt.Theory("quintic")], pmt.Study("s", model), **QUIET).criteria().table
    assert table["aic"].item() == pytest.approx(14 - 2 * best, abs=0.01)


def test_a_vague_prior_loses_on_evidence_and_wins_on_prediction():
    rows = pd.DataFrame({"y": 0.5 + np.tile([-0.5, 0.5], 15), "se": 1.0})
    vague = pmt.Theory("vague", {"d": pm.Normal.dist(0, 1000)})
    verdict = (
        pmt.compare([vague, NULL], pmt.Study("s", mean_model, rows), **QUIET).criteria().verdict
    )
    assert "differently" in verdict and "By evidence: 'null' > 'vague'" in verdict


def test_held_out_data():
    old, new = sites(4), sites(3, seed=9)
    table = pmt.compare([EFFECT, NULL], study(old), **QUIET).held_out(new)
    variance = 1 / (1 + old["se"][:3] ** -2)
    truth = stats.norm.logpdf(
        new["y"], variance * old["y"][:3] / old["se"][:3] ** 2, np.sqrt(variance + new["se"] ** 2)
    )
    assert table.loc["effect", "elpd"] == pytest.approx(
        truth.sum(), abs=4 * table.loc["effect", "se"]
    )
    assert table.loc["null", "elpd"] == pytest.approx(each(new, 0).sum())


def criteria_of(model, theory=None):
    found = pmt.compare([theory or pmt.Theory("t")], pmt.Study("s", model), **QUIET).criteria()
    return found.table.iloc[0]


def assert_loo(row, truth):
    assert row["bad_k"] == 0
    assert abs(row["elpd_loo"] - truth) < 4 * row["loo_mcse"] + 1e-3


def test_an_observation_that_dominates_the_fit_is_refitted():
    rows = ROWS.copy()
    rows.loc[0, ["y", "se"]] = 1.0, 0.01
    row = criteria_of(mean_model(rows))
    assert row["refitted"] == 1
    assert_loo(row, sum(joint(rows) - joint(rows.drop(i)) for i in rows.index))


def test_an_observation_of_a_tied_unit_is_refitted():
    rows = ROWS[:8].assign(site=np.arange(8) // 2)
    rows.loc[3, ["y", "se"]] = 1.0, 0.01
    row = pmt.compare([EFFECT], study(rows, pmt.Shared("d")), **QUIET).criteria().table.iloc[0]
    assert_loo(row, sum(joint(rows) - joint(rows.drop(i)) for i in rows.index))


def test_an_observation_that_bounds_the_support_is_refitted():
    def evidence(y):
        return -np.log(len(y) + 1) - (len(y) + 1) * np.log(y.max()) + np.log(0.1)

    y = np.r_[np.random.default_rng(0).uniform(0.2, 0.9, 39), 1]
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 1, 0.1), observed=y)
    assert_loo(criteria_of(model), sum(evidence(y) - evidence(np.delete(y, i)) for i in range(40)))


def test_loo_of_units_with_one_observation_is_their_evidence():
    row = pmt.compare([EFFECT], study(ROWS), **QUIET).criteria().table.iloc[0]
    assert_loo(row, each(ROWS).sum())


def test_loo_that_cannot_be_refitted_ranks_nothing():
    with pm.Model() as model:
        mean = pm.Normal("d") + pm.Normal("z", 0, 3, shape=36)
        pm.Normal("y", mean, 0.1, observed=np.random.default_rng(0).normal(0, 3, 36))
    found = pmt.compare([EFFECT, NULL], pmt.Study("s", model), **QUIET).criteria()
    assert (found.table["bad_k"] > 0).all() and np.isinf(found.table["loo_mcse"]).all()
    assert not any("LOO" in line for line in found.verdict.splitlines() if line.startswith("By"))


def test_the_maximum_lies_far_from_the_posterior():
    y = np.random.default_rng(0).normal(37, 0.4, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.01), pm.HalfNormal("sd", 50), observed=y)
    best = stats.norm.logpdf(y, y.mean(), y.std()).sum()
    assert criteria_of(model)["aic"] == pytest.approx(4 - 2 * best, abs=0.01)


def test_the_maximum_is_on_a_peak_that_the_prior_hides():
    y = np.r_[np.zeros(4), np.full(6, 20.0)]
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("d", 0, 0.3), 1, observed=y)
    best = stats.cauchy.logpdf(y, np.linspace(19, 21, 2001)[:, None]).sum(1).max()
    assert criteria_of(model)["aic"] == pytest.approx(2 - 2 * best, abs=0.01)


def test_the_maximum_lies_along_a_hard_constraint():
    y = np.array([1.0, 3.0, 2.5, 4.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", shape=4), 0.5, observed=y)
    falling = pmt.Theory("t", where=lambda v: (v["m"][:-1] > v["m"][1:]).all())
    best = stats.norm.logpdf(y, y.mean(), 0.5).sum()
    assert criteria_of(model, falling)["aic"] == pytest.approx(8 - 2 * best, abs=0.01)


def test_a_likelihood_with_no_top_has_no_aic():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), pm.LogNormal("sd"), observed=[0.5, 0.5])
    assert np.isnan(criteria_of(model)["aic"])


@pytest.mark.slow
def test_loo_of_many_units_with_few_draws_each_has_a_true_error():
    rows = sites(320 * 8).assign(site=np.repeat(range(320), 8))
    row = pmt.compare([EFFECT], study(rows), **QUIET).criteria().table.iloc[0]
    own = (x for _, x in rows.groupby("site"))
    assert_loo(row, sum(joint(x) - joint(x.drop(i)) for x in own for i in x.index))
