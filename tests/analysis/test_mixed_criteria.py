"""Criteria for subjects who differ, against closed forms and quadrature."""

from functools import partial

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_theories as pmt
from tests.analysis.mixed import (
    FLAT,
    FREE,
    covariance,
    greatest,
    greatest_of,
    growth,
    line,
    nested,
    varying,
)
from tests.comparison.normal import EFFECT, HEDGE, QUIET, each, joint, sites, study

ROWS = growth()
LINE = np.c_[np.ones(len(ROWS)), ROWS["day"]]


def criteria(found, theories=(FREE,), **options):
    return pmt.compare(list(theories), found, **QUIET).criteria(**options)


def assert_maximum(row, count, height, rows=40):
    expected = [count, 2 * count - 2 * height, count * np.log(rows) - 2 * height]
    assert row[["parameters", "aic", "bic"]].tolist() == pytest.approx(expected, abs=2e-3)


def assert_loo(row, truth):
    assert row["bad_k"] == 0
    assert abs(row["elpd_loo"] - truth) < 4 * row["loo_mcse"] + 1e-3


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("subjects", [8, 12])
def test_aic_integrates_the_subjects_out(centred, subjects):
    rows = growth(subjects)
    design = np.c_[np.ones(len(rows)), rows["day"]]
    same = pmt.Theory("same", {"tau": pmt.Exactly(0)})
    known = pmt.Theory("known", {"tau": pmt.Exactly(0.5)})
    found = criteria(
        pmt.Study("s", partial(nested, centred=centred), rows), [FREE, FLAT, same, known]
    )
    table, y = found.table, rows["y"].to_numpy()
    assert_maximum(table.loc["free"], 4, greatest_of(rows, design), len(rows))
    assert_maximum(table.loc["flat"], 3, greatest_of(rows, design[:, :1]), len(rows))
    for name, tau in (("same", 0), ("known", 0.5)):
        height = greatest(y, design, lambda x, tau=tau: covariance(rows, tau, x[0]), [1.0])
        assert_maximum(table.loc[name], 3, height, len(rows))
    assert "integrate out the random effects 'u'" in found.verdict
    assert "one row at a time" in found.verdict and table.attrs["leave_out"] == "row"


def test_aic_of_a_bambi_model():
    model = bmb.Model("y ~ day + (1 | subject)", ROWS)
    model.build()
    row = criteria(pmt.Study("s", model.backend.model), leave_out="subject__factor_dim").table
    assert_maximum(row.iloc[0], 4, greatest_of(ROWS, LINE))


def test_aic_counts_a_correlation():
    rows = growth(10, slopes=0.5)
    subject, design = rows["subject"].to_numpy(), np.c_[np.ones(50), rows["day"]]
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist())[0]
        own = pm.Normal("b", 0, 3, shape=2) + pm.Normal("z", shape=(10, 2)) @ chol.T
        pm.Normal("y", (own[subject] * design).sum(1), pm.HalfNormal("noise"), observed=rows["y"])

    def cov(x):
        loadings = design @ [[x[0], 0], [x[1], x[2]]]
        return loadings @ loadings.T * np.equal.outer(subject, subject) + x[3] ** 2 * np.eye(50)

    height = greatest(rows["y"].to_numpy(), design, cov, [1, 0, 1, 1])
    assert_maximum(criteria(pmt.Study("s", model), leave_out="row").table.iloc[0], 6, height, 50)


def test_aic_of_varying_units():
    row = criteria(varying(ROWS), leave_out="unit").table.iloc[0]
    assert_maximum(row, 4, greatest_of(ROWS, LINE))


def test_aic_counts_each_units_independent_parameters():
    rows = ROWS.drop([3, 12])
    slopes = pd.get_dummies(rows["subject"]).to_numpy() * rows[["day"]].to_numpy()
    row = criteria(varying(rows, shared=["noise"]), leave_out="unit").table.iloc[0]
    assert_maximum(row, 11, greatest_of(rows, np.c_[np.ones(38), slopes]), 38)


def test_aic_of_an_effect_that_varies_across_studies():
    rows = sites(6, spread=1).assign(lab=np.repeat(range(3), 2))
    studies = [study(x, pmt.Shared("d"), f"lab {lab}") for lab, x in rows.groupby("lab")]
    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist())
    row = pmt.compare([EFFECT], studies, pooling=pooling, **QUIET).criteria().table.iloc[0]
    same, noise = np.equal.outer(*[rows["lab"].to_numpy()] * 2), np.diag(rows["se"] ** 2)
    height = greatest(rows["y"].to_numpy(), np.ones((6, 1)), lambda x: x**2 * same + noise, [1.0])
    assert_maximum(row, 2, height, 6)


def test_the_maximum_lies_at_a_spread_of_zero():
    rows = ROWS.assign(y=ROWS["y"] - ROWS.groupby("subject")["y"].transform("mean"))
    row = criteria(pmt.Study("s", nested, rows)).table.iloc[0]
    assert_maximum(row, 4, greatest_of(rows, LINE))


@pytest.mark.slow
def test_the_maximum_lies_on_a_hard_constraint():
    below = pmt.Theory("below", where=lambda v: v["level"] < v["slope"])
    row = criteria(pmt.Study("s", nested, ROWS), [below]).table.iloc[0]
    assert row["aic"] == pytest.approx(8 - 2 * greatest_of(ROWS, LINE.sum(1)[:, None]), abs=0.01)


@pytest.mark.parametrize("subjects", [6, 20])
def test_laplaces_method_reports_its_own_error(subjects):
    counts = np.resize([0, 4, 1, 3, 4, 0, 2], subjects)
    with pm.Model() as model:
        logit = pm.Normal("m") + pm.HalfNormal("tau", 2) * pm.Normal("z", shape=subjects)
        pm.Binomial("y", 4, logit_p=logit, observed=counts)
    z = np.linspace(-8, 8, 4001)[:, None]

    def terms(x, z):
        return stats.binom.logpmf(counts, 4, special.expit(x[0] + x[1] * z)) + stats.norm.logpdf(z)

    def laplace(x):
        peak = np.zeros(subjects)
        for _ in range(100):
            p = special.expit(x[0] + x[1] * peak)
            peak += (x[1] * (counts - 4 * p) - peak) / (1 + x[1] ** 2)
        return (terms(x, peak) + np.log(2 * np.pi / (1 + x[1] ** 2 * 4 * p * (1 - p))) / 2).sum()

    best = optimize.minimize(lambda x: -laplace(x), [0, 1])
    exact = special.logsumexp(terms(best.x, z), 0, 16 / 4000).sum()
    found = criteria(pmt.Study("s", model))
    assert_maximum(found.table.iloc[0], 2, -best.fun, subjects)
    assert found.table["laplace_error"].item() == pytest.approx(2 * (exact + best.fun), rel=0.15)
    assert "Laplace's method" in found.verdict


def test_restricted_random_effects_have_no_aic():
    ordered = pmt.Theory("ordered", where=lambda v: v["u"][0] > v["u"][1])
    found = criteria(pmt.Study("s", nested, growth(3)), [ordered], random_effects="u")
    assert found.table["aic"].isna().all() and "'u' is restricted" in found.verdict


def group_loo(rows, slope_scale=3.0):
    """Integrate the spread and the noise on a grid, and all else in closed form."""
    quantiles = stats.halfnorm.ppf((np.arange(40) + 0.5) / 40)

    def evidence(rows):
        y, day = rows["y"].to_numpy(), rows["day"].to_numpy()
        fixed = 9 + slope_scale**2 * np.outer(day, day)
        found = []
        for tau in 2 * quantiles:
            values, axes = np.linalg.eigh(fixed + covariance(rows, tau, 0))
            deviations = np.sqrt(values + quantiles[:, None] ** 2)
            found.append(stats.norm.logpdf(y @ axes, 0, deviations).sum(1))
        return special.logsumexp(found)

    whole = evidence(rows)
    return sum(whole - evidence(rows[rows["subject"] != x]) for x in set(rows["subject"]))


@pytest.mark.parametrize(("centred", "name"), [(False, "subject"), (True, "person")])
def test_loo_leaves_out_a_subject_inside_one_model(centred, name):
    rows = growth(12).drop([0, 12, 24, 36])  # One subject has a single row.
    found = criteria(
        pmt.Study("s", partial(nested, centred=centred), rows), [FREE, FLAT], leave_out=name
    )
    assert_loo(found.table.loc["free"], group_loo(rows))
    assert_loo(found.table.loc["flat"], group_loo(rows, 0.0))
    assert found.table["refitted"].max() <= 3
    assert f"one level of {name!r}" in found.verdict and found.table.attrs["leave_out"] == name


def test_an_outlying_subject_is_refitted():
    rows = ROWS.assign(y=ROWS["y"] + (ROWS["subject"] == 2) * (ROWS["day"] - 2) * 2)
    row = criteria(pmt.Study("s", nested, rows), leave_out="subject").table.iloc[0]
    assert row["refitted"] >= 1
    assert_loo(row, group_loo(rows))


def test_loo_leaves_out_a_varying_unit():
    found = criteria(varying(ROWS), leave_out="subject")
    assert_loo(found.table.iloc[0], group_loo(ROWS))
    assert found.table.attrs["leave_out"] == "unit"


def test_loo_of_independent_units_is_their_evidence():
    rows = sites(5)
    table = criteria(study(rows), [EFFECT, HEDGE], leave_out="unit").table
    assert_loo(table.loc["effect"], each(rows).sum())

    def hedge(rows):
        return special.logsumexp([each(rows).sum(), joint(rows, 0)], b=[0.3, 0.7])

    assert_loo(table.loc["hedge"], sum(hedge(rows) - hedge(rows.drop(i)) for i in rows.index))


def test_groups_without_effects_of_their_own():
    rows = sites(12).assign(block=np.arange(12) % 4)
    found = pmt.Study("s", study(rows).model, rows)
    truth = sum(joint(rows) - joint(rows[rows["block"] != x]) for x in range(4))
    assert_loo(criteria(found, [EFFECT], leave_out="block").table.iloc[0], truth)


def test_a_grouping_that_cannot_be_read_is_refused():
    def shuffled(rows):
        return line(rows.sort_values("subject"))

    result = pmt.compare([FREE], pmt.Study("s", shuffled, ROWS), **QUIET)
    for name, message in {
        "subjcet": "Did you mean 'subject'",
        "unit": "only one unit",
        "subject": "row for row",
    }.items():
        with pytest.raises(ValueError, match=message):
            result.criteria(leave_out=name)
    with pytest.raises(ValueError, match="no level of the dim 'person'"):
        criteria(pmt.Study("s", nested(ROWS, of="slope")), leave_out="person")
