"""Selection models against quadrature over their weights, as RoBMA-PSMA defines them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.paradigms import PublicationBias
from tests.comparison.normal import QUIET

STUDIES = pd.DataFrame(
    {"estimate": [0.45, 0.3, -0.1, 0.52, -0.6], "se": [0.2, 0.17, 0.1, 0.25, 0.3]}
)
GENERIC = PublicationBias(scale=None)


def evidence(paradigm, data, name):
    [theory] = [x for x in paradigm.theories() if x.name == name]
    table = pmt.compare([theory], pmt.Study("s", paradigm, data), **QUIET).table
    return table.loc[name, ["log_evidence", "se"]]


@pytest.mark.parametrize(
    ("kind", "cutoffs", "sides"),
    [("two-sided .05 .10", [0.05, 0.1], 2), ("one-sided .025 .05 .5", [0.025, 0.05, 0.5], 1)],
)
def test_a_weight_function_matches_an_average_over_dirichlet_draws(kind, cutoffs, sides):
    z = (STUDIES["estimate"] / STUDIES["se"]).to_numpy()
    p = stats.norm.sf(z) if sides == 1 else 2 * stats.norm.sf(abs(z))
    weights = np.random.default_rng(0).dirichlet([1] * (len(cutoffs) + 1), 10**5).cumsum(1)[:, ::-1]
    # With no effect, p is uniform.
    ratios = weights[:, np.searchsorted(cutoffs, p)].T / (weights @ np.diff([0, *cutoffs, 1]))
    expected = (
        np.log(ratios.prod(0).mean())
        + stats.norm.logpdf(STUDIES["estimate"], 0, STUDIES["se"]).sum()
    )
    value, se = evidence(GENERIC, STUDIES, f"no effect, no heterogeneity, {kind}")
    assert abs(value - expected) < 4 * np.hypot(se, 0.005)


@pytest.mark.parametrize("direction", ["positive", "negative"])
@pytest.mark.parametrize(
    ("kind", "p", "chance"),
    [("two-sided .05", 0.025, 0.05), ("two-sided .05", 0.975, 0.05), ("one-sided .05", 0.05, 0.05)],
)
def test_a_p_value_on_a_cut_off_has_reached_it(direction, kind, p, chance):
    estimate = stats.norm.ppf(1 - p) * (0.3 if direction == "positive" else -0.3)
    data = pd.DataFrame({"estimate": [estimate], "se": 0.3})
    paradigm = PublicationBias(scale=None, direction=direction)
    value, se = evidence(paradigm, data, f"no effect, no heterogeneity, {kind}")
    # The mean of 1 / (chance + (1 - chance) w) over a uniform weight w.
    expected = stats.norm.logpdf(estimate, 0, 0.3) + np.log(-np.log(chance) / (1 - chance))
    assert abs(value - expected) < 4 * np.hypot(se, 1e-3)


def test_an_estimate_of_zero_counts_as_favoured():
    name = "no effect, no heterogeneity, one-sided .05 .5"
    zero, above, below = (
        evidence(PublicationBias(scale="r"), pd.DataFrame({"estimate": [r], "n": 40}), name).iloc[0]
        for r in (0.0, 1e-6, -1e-6)
    )
    assert zero == pytest.approx(above, abs=0.05)
    assert zero > below + 0.5


def test_a_prior_on_the_kinds_of_bias_weighs_the_theories():
    paradigm = PublicationBias(priors={"bias": pm.Categorical.dist([0.8, *[0] * 7, 0.2])})
    assert [x.weight for x in paradigm.theories()] == pytest.approx([0.2, 0.05] * 4)
    assert paradigm.theories()[1].name.endswith("PEESE")
    for prior in pm.Normal.dist(), pm.Categorical.dist([0.1] * 10), 0.5:
        with pytest.raises(ValueError, match="holds 9 numbers"):
            PublicationBias(priors={"bias": prior})


def test_literatures_split_by_a_column_can_be_falsified():
    paradigm = PublicationBias()
    study = pmt.Study(
        "s", paradigm, STUDIES.assign(field=[*"aabbb"]), by="field", pooling="independent"
    )
    result = pmt.compare(paradigm.theories()[:1], study, **QUIET)
    found = pmt.falsify(result, lambda x: x["estimate"].mean(), simulations=40, **QUIET)
    spread = np.linalg.norm(STUDIES["se"]) / len(STUDIES)
    assert abs(found.table["mean"].item()) < 4 * spread / np.sqrt(40)


def test_peese_on_negative_correlations_matches_quadrature():
    data = pd.DataFrame({"estimate": [-0.5, -0.3, -0.1], "n": [20, 50, 200]})
    slopes, variances = (
        stats.halfcauchy.ppf((np.arange(4000) + 0.5) / 4000, 0, 5),
        1 / (data[["n"]].to_numpy() - 3),
    )
    logs = stats.norm.logpdf(
        np.arctanh(data[["estimate"]]), -2 * slopes * variances, variances**0.5
    )
    paradigm = PublicationBias(scale="r", direction="negative")
    value, se = evidence(paradigm, data, "no effect, no heterogeneity, PEESE")
    assert abs(value - special.logsumexp(logs.sum(0)) + np.log(4000)) < 4 * np.hypot(se, 1e-4)


def test_the_null_with_no_bias_is_exact_and_the_weights_sum_to_one():
    sizes = (8 + STUDIES["estimate"] ** 2) / (2 * STUDIES["se"] ** 2)
    expected = stats.norm.logpdf(np.arcsinh(STUDIES["estimate"] / 2), 0, (sizes - 3) ** -0.5).sum()
    found = evidence(PublicationBias(), STUDIES, "no effect, no heterogeneity, no bias")
    assert found.tolist() == pytest.approx([expected, 0])
    assert sum(x.weight for x in GENERIC.theories()) == pytest.approx(1)


def test_simulated_studies_are_those_that_survive_selection():
    values = {
        "d": 0.1,
        "tau": 0.1,
        "bias": 3,
        "pet": 9,
        "peese": 9,
        "step_1": 2,
        "step_2": 9,
        "step_3": 9,
    }
    drawn = GENERIC.simulate(pd.DataFrame({"se": [0.2] * 20_000}), values, 0)["estimate"]
    rng = np.random.default_rng(1)
    run = rng.normal(0.1, np.hypot(0.2, 0.1), 100_000)
    published = run[(stats.norm.sf(run / 0.2) < 0.05) | (rng.random(len(run)) < np.exp(-2))]
    assert stats.ks_2samp(drawn, published).pvalue > 0.001


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({}, {"se": [0.2, 0.0]}, "'se' holds 0.0 in row 1"),
        ({"scale": "r"}, {"estimate": [0.2, 1.0], "n": 30}, "1.0 in row 1.*between -1 and 1"),
        ({"n": "n"}, {"n": [30, 3]}, "3 in row 1.*too small"),
        ({}, {"study": ["Ash 2001", " ash 2001"]}, "in row 1.*earlier row"),
        ({}, {"estimate": [0.3, 0.3]}, "in row 1.*repeats another"),
        ({}, {"estimate": [0.3, 0.3], "Unnamed: 0": [0, 1]}, "in row 1.*repeats another"),
        ({"study": "Autor"}, {"author": ["Ash", "Ash"]}, "no column 'Autor'"),
    ],
)
def test_bad_input_names_the_row(options, columns, message):
    with pytest.raises(ValueError, match=message):
        PublicationBias(**options)(pd.DataFrame({"estimate": [0.2, 0.3], "se": 0.2} | columns))
