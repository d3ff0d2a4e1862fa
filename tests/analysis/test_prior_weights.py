"""Theories' own weights and matched inclusion, on points whose evidence is known."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.comparison.normal import QUIET


def compared(bets, weights=None):
    with pm.Model() as model:
        pm.Normal("y", pm.math.stack([pm.Normal("a"), pm.Normal("b")]), 1, observed=[1.0, 2.0])
    theories = [pmt.Theory(k, bets[k], weight=(weights or {}).get(k, 1)) for k in bets]
    return pmt.compare(theories, pmt.Study("s", model), **QUIET)


def at(a, b):
    return {"a": pmt.Exactly(a), "b": pmt.Exactly(b)}


def likelihood(a, b):
    return stats.norm.pdf([1, 2], [a, b]).prod()


def test_weights_set_the_probabilities_and_no_bayes_factor():
    points, weights = {"none": (0, 0), "a": (1, 0), "both": (1, 1)}, {"none": 50, "a": 1, "both": 4}
    result = compared({k: at(*x) for k, x in points.items()}, weights)
    joint = {k: weights[k] * likelihood(*x) for k, x in points.items()}
    expected = {k: x / sum(joint.values()) for k, x in joint.items()}
    assert result.table["probability"].to_dict() == pytest.approx(expected)
    assert result.trajectory()["probability"][:, -1].values == pytest.approx([*expected.values()])
    assert result.table["log_bf"]["none"] == pytest.approx(-2)
    assert "most probable is 'none'" in result.verdict
    row = result.inclusion().loc["a"]
    assert (row["prior"], row["probability"]) == pytest.approx((5 / 55, 1 - expected["none"]))
    family = result.families({"null": ["none"], "some": ["a", "both"]})["log_evidence"]["some"]
    assert family == pytest.approx(np.log((joint["a"] + joint["both"]) / 5))


def test_matched_theories_say_the_same_of_every_other_effect():
    table = compared({"none": at(0, 0), "a": at(1, 0), "other": at(2, 1)}).inclusion(matched=True)
    assert table["log_bf"]["a"] == pytest.approx(np.log(likelihood(1, 0) / likelihood(0, 0)))
    assert table["strength"]["b"] == "no matched theories"
    assert np.isnan(table["log_bf"]["b"])
