"""Varying effects that are bounded, and the total probability of a design's data sets."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import QUIET, assert_close

GRID = (np.arange(400) + 0.5) / 400
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
SPREAD = pm.HalfNormal.dist(0.5)
ROWS = pd.DataFrame({"unit": range(3), "y": [0.9, 0.4, 1.3], "x": [-1.0, 0.0, 1.0]})


def reading(prior):
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", prior("p").sum(), 0.4, observed=rows["y"].to_numpy())
        return model

    return build


def study(prior, **options):
    pooling = pmt.Varying("p", sd=SPREAD, **options)
    return pmt.Study("s", reading(prior), ROWS, by="unit", pooling=pooling)


def quadrature(centres, inverse, slope=0.0, spreads=None):
    spreads = stats.halfnorm(0, 0.5).ppf(GRID[2::5]) if spreads is None else np.array(spreads)
    free = np.reshape(centres, (-1, 1, 1)) + spreads[:, None] * NODES
    terms = [
        stats.norm.pdf(y, inverse(free + slope * x), 0.4) @ WEIGHTS
        for x, y in ROWS[["x", "y"]].values
    ]
    return np.log(np.prod(terms, 0).mean())


@pytest.mark.parametrize(
    ("prior", "centres", "inverse"),
    [
        (
            lambda name: pm.Beta(name, 2, 2),
            special.logit(stats.beta.ppf(GRID, 2, 2)),
            special.expit,
        ),
        (pm.HalfNormal, np.log(stats.halfnorm.ppf(GRID)), np.exp),
        (
            lambda name: pm.Uniform(name, -1, 2),
            special.logit(GRID),
            lambda z: 3 * special.expit(z) - 1,
        ),
        (
            lambda name: pm.TruncatedNormal(name, 2, 1, upper=2),
            -np.log(stats.halfnorm.ppf(GRID)),
            lambda z: 2 - np.exp(-z),
        ),
        (
            lambda name: pm.Normal(name, transform=pm.distributions.transforms.log),
            np.log(stats.halfnorm.ppf(GRID)),
            np.exp,
        ),
        (
            lambda name: pm.Truncated(name, pm.Exponential.dist(1), upper=3),
            special.logit(stats.truncexpon.ppf(GRID, 3) / 3),
            lambda z: 3 * special.expit(z),
        ),
        (
            lambda name: pm.Truncated(name, pm.Beta.dist(1, 1), lower=0.5),
            special.logit(GRID),
            lambda z: 0.5 + 0.5 * special.expit(z),
        ),
    ],
    ids=["logit", "log", "interval", "upper bound", "transform", "cut above", "cut below"],
)
def test_units_are_normal_on_the_unconstrained_scale(prior, centres, inverse):
    found = study(prior, covariates={"x": pm.Normal.dist()})
    theory = pmt.Theory("t", {"p_x": pmt.Exactly(0.4)})
    assert_close(pmt.compare(theory, found, **QUIET), {"t": quadrature(centres, inverse, 0.4)})


def test_predictions_bear_on_the_median():
    predictions = {
        "high": {"p": pmt.Between(0.5, 1)},
        "half": {"p": pmt.Exactly(0.5)},
        "other": {"p": pm.Beta.dist(4, 2)},
        "common": {"p_sd": pmt.Absent()},
        "none": {"p": pmt.Absent()},
        "all": {"p": pmt.Exactly(1)},
    }
    theories = [pmt.Theory(*x) for x in predictions.items()]
    result = pmt.compare(theories, study(lambda name: pm.Beta(name, 1, 1)), **QUIET)
    truth = {
        "high": quadrature(special.logit(0.5 + GRID / 2), special.expit),
        "half": quadrature(0.0, special.expit),
        "other": quadrature(special.logit(stats.beta.ppf(GRID, 4, 2)), special.expit),
        "common": quadrature(special.logit(GRID), special.expit, spreads=[0.0]),
        "none": stats.norm.logpdf(ROWS["y"], 0, 0.4).sum(),
        "all": stats.norm.logpdf(ROWS["y"], 1, 0.4).sum(),
    }
    assert_close(result, truth)
    draws = result.idata("half").posterior
    np.testing.assert_allclose(draws["p_unit"], special.expit(draws["p_unit_unconstrained"]))


def test_data_that_a_median_on_a_bound_cannot_give_rule_it_out():
    def build(y):
        with pm.Model() as model:
            pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=y)
        return model

    found = pmt.Study("s", build, {"a": 0, "b": 1}, pooling=pmt.Varying("p", sd=SPREAD))
    theories = [pmt.Theory("never", {"p": pmt.Absent()}), pmt.Theory("any")]
    assert pmt.compare(theories, found, **QUIET).table.loc["never", "log_evidence"] == -np.inf


def test_levels_within_and_across_studies_add_on_that_scale():
    pooling, build = pmt.Varying("p", sd=SPREAD), reading(pm.HalfNormal)
    studies = [
        pmt.Study(name, build, rows, by="unit", pooling=pooling)
        for name, rows in (("a", ROWS[:2]), ("b", ROWS[2:]))
    ]
    theory = pmt.Theory("t", {"p_sd": pmt.Exactly(0.3), "p_study_sd": pmt.Exactly(0.5)})
    result = pmt.compare(theory, studies, pooling=pooling, **QUIET)
    free = np.log(stats.halfnorm.ppf(GRID))[:, None, None] + 0.5 * NODES[:, None] + 0.3 * NODES
    a, b, c = (stats.norm.pdf(y, np.exp(free), 0.4) @ WEIGHTS for y in ROWS["y"])
    assert_close(result, {"t": np.log(((a * b) @ WEIGHTS * (c @ WEIGHTS)).mean())})
    assert (
        result.idata(study="a").posterior.dataset[["p_study", "p_unit"]].to_dataarray() > 0
    ).all()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda name: pm.Dirichlet(name, np.ones(3)), "tied by a constraint"),
        (lambda name: pm.ZeroSumNormal(name, shape=3), "tied by a constraint"),
        (
            lambda name: pm.Normal(name, shape=2, transform=pm.distributions.transforms.ordered),
            "tied by a constraint",
        ),
        (lambda name: pm.VonMises(name, 0, 1), "circular"),
        (lambda name: pm.Uniform(name, 0, pm.HalfNormal("top")), "depend on other variables"),
        (
            lambda name: pm.CustomDist(name, dist=lambda size: pm.Beta.dist(2, 2, size=size)),
            "does not say where",
        ),
    ],
)
def test_an_effect_without_such_a_scale_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        pmt.compare(pmt.Theory("t"), study(prior), **QUIET)


def answers(y):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        p, gain = pm.Beta("p", 2, 2), pm.Normal("gain", dims="arm")
        pm.Bernoulli("y", p * pm.math.sigmoid(gain[1] - gain[0] / 2), observed=y)
    return model


THEORIES = [
    pmt.Theory("between", {"p": pmt.Between(0.4, 0.9), "gain": pmt.Increasing()}),
    pmt.Theory("edge", {"p": pmt.Exactly(1), "gain[b]": pmt.Positive()}),
    pmt.Theory("joint", where=lambda v: v["gain[b]"] > v["p"]),
    pmt.Theory("silent"),
    pmt.Theory("hedge", {"p": pmt.Exactly(0.8), "gain": pmt.Agnostic(0.7)}),
    pmt.Theory("outside", {"p": pmt.Outside(0.3, 0.6), "gain": pmt.Negative()}),
    pmt.Theory("replaced", {"p": pm.Beta.dist(0.5, 0.5), "gain": pmt.Decreasing()}),
    pmt.Theory("hyperprior", {"gain": pm.Normal.dist(0.5, pm.HalfNormal.dist())}),
]
VARIES = pmt.Varying("p", sd=pm.HalfNormal.dist(1.5))
POOLINGS = {
    "varying": (VARIES, None),
    "independent": ("independent", None),
    "shared": ([pmt.Shared("p"), pmt.Shared("gain")], None),
    "both vary": ([VARIES, pmt.Varying("gain", sd=SPREAD)], None),
    "across": (pmt.Shared("p"), VARIES),
    "nested": (VARIES, VARIES),
}
SWEEP = [pytest.param(x, THEORIES, marks=pytest.mark.slow, id=name) for name, x in POOLINGS.items()]


@pytest.mark.parametrize(("pooling", "theories"), [(POOLINGS["varying"], THEORIES[:1]), *SWEEP])
def test_the_evidences_of_all_data_sets_sum_to_one(pooling, theories):
    within, across = pooling
    if across is None:
        on_units = pmt.Theory("units", where=lambda v: v.get("p_unit", v["p"]) > 0.4)
        theories = [*theories, on_units]
    total, variance = 0, 0
    for seed, ys in enumerate(product((0, 1), repeat=2 if across is None else 3)):
        studies = [pmt.Study("a", answers, dict(enumerate(ys[:2])), pooling=within)]
        studies += [pmt.Study("b", answers, y, pooling=within) for y in ys[2:]]
        options = {"pooling": across, "random_seed": seed, "progressbar": False}
        table = pmt.compare(theories, studies, **options).table
        total += np.exp(table["log_evidence"])
        variance += (np.exp(table["log_evidence"]) * table["se"]) ** 2
    assert (abs(total - 1) < 4 * np.sqrt(variance) + 1e-3).all(), total
