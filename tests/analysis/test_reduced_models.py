import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, assert_close, each, joint, sites, study

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 12))
Y = X[:, :3] @ [2, 1, 0.5] + RNG.normal(size=40)
KEYS = [f"b[{i}]" for i in range(12)]


def regression(count, known=True):
    with pm.Model() as model:
        noise = 1 if known else pm.LogNormal("noise")
        pm.Normal("y", X[:, :count] @ pm.Normal("b", shape=count), noise, observed=Y)
    return model


def evidence(sd, mean=0.0, known=True):
    x = X[:, : len(sd)]
    logs = np.linspace(-2, 4, 241)
    terms = [
        stats.multivariate_normal.logpdf(
            Y, x.sum(1) * mean, s**2 * np.eye(40) + x * np.square(sd) @ x.T
        )
        for s in ([1] if known else np.exp(logs))
    ]
    return terms[0] if known else special.logsumexp(terms + stats.norm.logpdf(logs), b=0.025)


def test_every_combination_of_twelve_effects():
    found = pmt.search_effects(regression(12), KEYS, **QUIET)
    assert len(found.table) == 4096 and not found.table["refitted"].any()
    for _, row in found.table[::400].iterrows():
        assert row["log_evidence"] == pytest.approx(evidence(row[KEYS].to_numpy(float)), abs=1e-3)
    assert found.inclusion.loc["b[2]", "probability"] == pytest.approx(
        found.table.query("`b[2]`")["probability"].sum()
    )


def test_results_that_reduction_gets_wrong_are_mended():
    theories = [
        pmt.Theory("none", {"b": pmt.Absent()}),
        pmt.Theory("far", {"b": pm.Normal.dist(-3, 0.1)}),
        pmt.Theory("full"),
    ]
    truth = {
        "none": evidence([0] * 3, known=False),
        "far": evidence([0.1] * 3, -3, False),
        "full": evidence([1] * 3, known=False),
    }
    assert_close(pmt.reduce(theories, regression(3, known=False), **QUIET), truth)
    unchecked = pmt.reduce(theories, regression(3, known=False), check=False, **QUIET).table
    assert truth["far"] - unchecked.loc["far", "log_evidence"] > 100
    assert (unchecked["kind"] == "approximate").all()


def test_a_second_mode_is_not_missed():
    with pm.Model() as model:
        pm.Normal("y", [pm.Normal("a") ** 2, pm.Normal("b")], 0.1, observed=[2.0, 0.1])
    grid = np.linspace(-3, 3, 6001)
    first = np.log(np.trapezoid(stats.norm.pdf(grid) * stats.norm.pdf(2, grid**2, 0.1), grid))
    assert_close(
        pmt.reduce([pmt.Theory("no b", {"b": pmt.Absent()})], model, **QUIET),
        {"no b": first + stats.norm.logpdf(0.1, 0, 0.1)},
    )


def test_units_are_summed_and_other_theories_are_fitted():
    rows, positive = sites(3), pmt.Theory("positive", {"d": pmt.Positive()})
    tilt = np.log(2 * stats.norm.cdf(rows["y"] / rows["se"] / np.hypot(1, rows["se"]))).sum()
    truth = {
        "effect": each(rows).sum(),
        "null": each(rows, 0).sum(),
        "positive": each(rows).sum() + tilt,
    }
    assert_close(pmt.reduce([EFFECT, NULL, positive], study(rows), **QUIET), truth)
    tied = pmt.search_effects(study(rows, pmt.Shared("d")), ["d"], **QUIET).inclusion
    assert tied["log_bf"].item() == pytest.approx(joint(rows) - joint(rows, 0), abs=0.02)


def test_peb_from_a_comparison():
    rows = sites(12)
    found = pmt.compare([EFFECT], study(rows), **QUIET).peb(
        "effect", "d", components="none", tightening=0
    )
    assert found.free_energy == pytest.approx(joint(rows, spread=0.25), abs=0.3)


def test_a_minor_mode_of_the_full_model_can_rule_a_reduced_one():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("y", [a**2, pm.Normal("d", 0, 1) + a], 0.2, observed=[4.0, 1.0])
    grid = np.linspace(-4, 4, 8001)
    terms = (
        stats.norm.logpdf(grid)
        + stats.norm.logpdf(4, grid**2, 0.2)
        + stats.norm.logpdf(1, 3 + grid, np.hypot(0.1, 0.2))
    )
    found = pmt.reduce([pmt.Theory("far", {"d": pm.Normal.dist(3, 0.1)})], model, **QUIET)
    assert_close(found, {"far": special.logsumexp(terms, b=0.001)})


def test_peb_refuses_posteriors_that_are_far_from_gaussian():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d") ** 2, 0.05, observed=y)
        return model

    squares = pmt.Study(
        "s", build, dict(enumerate(np.linspace(0.4, 0.6, 8))), pooling="independent"
    )
    with pytest.raises(ValueError, match=r"far from Gaussian.*Varying"):
        pmt.compare([EFFECT], squares, **QUIET).peb("effect", "d")


def test_a_wall_in_the_tail_of_a_gaussian_posterior_is_counted():
    with pm.Model() as model:
        d = pm.Normal("d")
        pm.Normal("y", d + pm.Normal("e"), 1, observed=0.0)
        pm.Potential("wall", pm.math.switch(d < 1.8, 0.0, -np.inf))
    widths = np.linspace(0.9, 1.3, 12)
    theories = [pmt.Theory(f"{x:.2f}", {"d": pm.Normal.dist(0, x)}) for x in widths]
    kept = stats.norm.logcdf(1.8 * np.sqrt(widths**-2 + 0.5))
    truth = stats.norm.logpdf(0, 0, np.sqrt(2 + widths**2)) + kept
    found = pmt.reduce(theories, pmt.Study("s", model, potentials="likelihood"), **QUIET)
    assert_close(found, {x.name: value for x, value in zip(theories, truth, strict=True)})


def test_a_theory_that_laplace_fitted_is_marked_approximate():
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=[1, 0])
    theories = [pmt.Theory("high", {"rate": pmt.Between(1, None)})]
    found = pmt.reduce(theories, pmt.Study("counts", model, method="laplace"), progressbar=False)
    assert found.is_approximate and list(found.table["kind"]) == ["approximate"]


def test_a_theorys_name_is_never_printed_as_an_error():
    log_evidence = pd.Series({"p": 0.0, "p_se": 1.0})
    assert (
        "p_se" in repr(pmt.observers(log_evidence, {"anyone": {"p": 1, "p_se": 1}})).split("\n")[1]
    )
