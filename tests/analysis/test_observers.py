import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from pymc_theories.analysis.observers import evidence_needed, implied_prior, observers
from pymc_theories.analysis.probabilities import posterior_probabilities

EVIDENCE = pd.Series(np.log([6, 3, 1]) - 1e5, ["gain", "bias", "null"])
SE = pd.Series({"null": 0.03, "bias": 0.02, "gain": 0.01})
PRIORS = {"Ann": {"gain": 1, "bias": 1, "null": 1}, "Bo": {"Null ": 18, "bias": 2, "gain": 1}}


def test_each_party_follows_bayes_rule():
    result = observers(EVIDENCE, PRIORS)
    assert_allclose(result.posterior, [[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]])
    assert_allclose(result.prior.loc["Bo"], np.array([1, 2, 18]) / 21)
    assert not result.se.any(axis=None)
    assert "Ann" in repr(result)


@pytest.mark.parametrize(
    ("log_evidence", "se"),
    [([0, -1, -2], [0.01, 0.05, 0.02]), ([0, -6], [3, 0]), ([0, -np.inf, 1], [0.1, 9, 0.2])],
)
def test_errors_match_simulation(log_evidence, se):
    probability, error = posterior_probabilities(log_evidence, se)
    draws = softmax(np.random.default_rng(0).normal(log_evidence, se, (200_000, len(se))), axis=1)
    assert_allclose(error, np.sqrt(np.mean((draws - probability) ** 2, axis=0)), rtol=0.02)


def test_the_evidence_needed_reaches_the_credence():
    needed = evidence_needed(EVIDENCE, PRIORS, "gain", 0.9, se=SE)
    for party in PRIORS:
        later = EVIDENCE + np.array([needed.needed[party], 0, 0])
        assert_allclose(observers(later, PRIORS).posterior.gain[party], 0.9)
    assert_allclose(needed.se["Ann"], np.linalg.norm([0.01, 0.02 * 0.75, 0.03 * 0.25]))


def test_overwhelming_and_decisive_evidence():
    priors, se = {"Ann": {"a": 1, "b": 1}}, pd.Series({"a": 0.3, "b": 0.4})
    needed = evidence_needed(pd.Series({"a": 0, "b": -5000}), priors, "a", 0.5, se=se)
    assert_allclose(needed.loc["Ann"], [1, -5000, 0.5])
    decisive = pd.Series({"a": 0, "b": -np.inf})
    assert_allclose(evidence_needed(decisive, priors, "b", se=se).loc["Ann"], [0, np.inf, 0])
    assert_allclose(observers(decisive, priors, se=se).se, 0)
    with pytest.raises(ValueError, match="rule out 'b'"):
        implied_prior(decisive, priors["Ann"])


def test_the_implied_prior_undoes_the_update():
    result = implied_prior(EVIDENCE, {"gain": 0.2, "bias": 0.2, "null": 0.6}, se=SE)
    assert_allclose(result.prior, np.array([1, 2, 18]) / 21)
    assert_allclose(result.log_odds_se["null"], np.linalg.norm([0.03, 0.01 / 3, 0.04 / 3]))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"gain": 1, "bias": 0, "null": 0}, "no data could move"),
        ({"gain": 1}, "no data could move"),
        ({"gain": 1, "bais": 1, "null": 1}, "Did you mean 'bias'"),
        ({"gain": 1, "bias": 1}, "Missing theory in the prior of 'Ann': 'null'"),
        ({"gain": 1, "bias": -1, "null": 1}, "positive"),
        ({"gain": 1, "bias": "high", "null": 1}, "positive"),
        (0.5, "mapping"),
    ],
)
def test_bad_priors(prior, message):
    with pytest.raises(ValueError, match=message):
        observers(EVIDENCE, {"Ann": prior})


def test_bad_evidence_and_credence():
    with pytest.raises(ValueError, match="between 0 and 1"):
        evidence_needed(EVIDENCE, PRIORS, "gain", 1)
    with pytest.raises(ValueError, match="finite"):
        observers(EVIDENCE * [1, np.nan, 1], PRIORS)
