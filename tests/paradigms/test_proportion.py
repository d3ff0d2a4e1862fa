import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.paradigms import Proportion
from tests.paradigms.tools import assert_log_bf, compared

TOSSES = pd.DataFrame({"response": ["Heads"] * 15 + ["tails "] * 10})


def counted(successes, trials):
    return pd.DataFrame({"response": [successes], "n": trials})


# The values are from the R package BayesFactor. 682 of 925 are Mendel's tall pea plants.
@pytest.mark.parametrize(
    ("paradigm", "data", "prediction", "log_bf"),
    [
        (Proportion(trials="n", baseline=0.75), counted(682, 925), pmt.Present(), -1.9840698),
        (Proportion(trials="n"), counted(0, 10), pmt.Positive(), -1.7406542),
        (Proportion(trials="n"), counted(50421, 100000), pmt.Negative(), -6.1523760),
        (Proportion(labels=("heads", "tails")), TOSSES, pmt.Positive(), 0.0713386),
        (Proportion(labels=("tails", "heads"), scale=1), TOSSES, pmt.Negative(), -0.4146838),
    ],
)
def test_bayes_factors_match_the_r_package(paradigm, data, prediction, log_bf):
    assert_log_bf(paradigm, data, {"log_odds_ratio": prediction}, log_bf)


def test_no_success_in_a_million():
    # With a scale of 1 the proportion is uniform.
    expected = 10**6 * np.log(2) - np.log(10**6 + 1)
    data = counted(0, 10**6)
    assert_log_bf(
        Proportion(trials="n", scale=1), data, {"log_odds_ratio": pmt.Present()}, expected
    )


def test_a_beta_prior_gives_the_beta_binomial():
    paradigm = Proportion(trials="n", baseline=0.3, priors={"p": pm.Beta.dist(2, 5)})
    table = compared(paradigm, counted(15, 25)).table
    assert table.log_evidence["null"] == pytest.approx(stats.binom.logpmf(15, 25, 0.3))
    gap = table.log_evidence["effect"] - stats.betabinom.logpmf(15, 25, 2, 5)
    assert abs(gap) < 4 * table.se["effect"]


@pytest.mark.parametrize(("prediction", "side"), [(pmt.Positive(), "sf"), (pmt.Negative(), "cdf")])
def test_under_a_beta_prior_sides_and_absence_refer_to_the_baseline(prediction, side):
    paradigm = Proportion(trials="n", baseline=0.3, priors={"p": pm.Beta.dist(0.5, 2)})
    both = stats.betabinom.logpmf(0, 12, 0.5, 2) - stats.binom.logpmf(0, 12, 0.3)
    prior, posterior = getattr(stats.beta(0.5, [2, 14]), side)(0.3)
    expected = both + np.log(posterior / prior)
    assert_log_bf(paradigm, counted(0, 12), {"difference": prediction}, expected)


def test_the_posterior_holds_the_proportion():
    draws = compared(Proportion(trials="n", scale=1), counted(15, 25)).idata("effect")
    assert draws["posterior"]["p"].mean() == pytest.approx(16 / 27, abs=0.01)


def test_the_simulator_writes_labels():
    paradigm = Proportion(labels=("hit", "miss"), baseline=0.2)
    drawn = paradigm.simulate(pd.DataFrame({"trial": range(20_000)}), {"log_odds_ratio": 1}, 1)
    assert (drawn.response == "hit").mean() == pytest.approx(special.expit(1 - np.log(4)), abs=0.01)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Proportion(priors={"p": pm.Normal.dist()}), "one pm.Beta.dist"),
        (
            lambda: Proportion()(pd.DataFrame({"response": ["yes", "no"], "Freq": [60, 9]})),
            "'Freq' seems to count them",
        ),
        (lambda: Proportion(baseline=50), "strictly between 0 and 1"),
        (lambda: Proportion(trials="n", labels=("a", "b")), "labels for single trials"),
        (lambda: Proportion()(TOSSES), "'response' holds 'Heads' in row 0.*labels="),
        (lambda: Proportion(labels=("heads", "tail"))(TOSSES), "holds 'tails ' in row 15"),
        (lambda: Proportion(trials="n")(counted(0.6, 25)), "'response' holds 0.6.*whole number"),
        (lambda: Proportion(trials="n")(counted(26, 25)), "more than the row's 'n'"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
