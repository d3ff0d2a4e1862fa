"""Sound input is not refused, and a user's own error reaches them as it was raised."""

import pandas as pd
import pymc as pm
import pytest

import pymc_theories as pmt
from tests.comparison.normal import NULL, QUIET
from tests.front.released import normal


class OwnError(TypeError, ValueError):
    pass


def holding(key):
    name, _, label = key.rstrip("]").partition("[")
    with pm.Model(coords={"dim": [label]}) as model:
        effect = pm.Normal(name, dims="dim" if label else None)
        pm.Normal("y", effect.sum(), pm.HalfNormal("sd"), observed=0.3)
    return model


def compare(key, other):
    studies = [pmt.Study("a", holding(key)), pmt.Study("b", holding(other))]
    return pmt.compare(pmt.Theory("t", {key: pmt.Absent()}), studies, **QUIET)


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("sync[PFC-FFA]", "decoding"),
        ("connectivity[V1]", "connectivity[FFA]"),
        ("amplitude_left", "amplitude_right"),
        ("beta1", "beta2"),
    ],
)
def test_names_that_only_share_some_words_are_distinct(key, other):
    assert compare(key, other).predictions["tested_in"].tolist() == [("a",)]


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("sync[PFC-FFA]", "snyc[PFC-FFA]"),
        ("sync[PFC-FFA]", "sync[pfc_ffa]"),
        ("gain[low]", "gain[lov]"),
        ("gain[mid]", "gain[middle]"),
        ("learning_rate", "learningrate"),
        ("learning_rate", "learning_rte"),
        ("beta1", "beta_01"),
    ],
)
def test_a_misspelling_is_refused(key, other):
    with pytest.raises(ValueError, match="Spell the two alike"):
        compare(key, other)


def fail(*arguments):
    raise OwnError("mine", 2)


class Factory:
    dims, create_variable = None, fail


@pytest.mark.parametrize(
    ("theory", "study"),
    [
        (NULL, pmt.Study("s", fail, pd.DataFrame({"subject": ["308", "309"]}))),
        (pmt.Theory("t", where=fail), pmt.Study("s", normal, 0.3)),
        (pmt.Theory("t", {"d": Factory()}), pmt.Study("s", normal, 0.3)),
    ],
)
def test_a_users_error_only_gains_a_note(theory, study):
    with pytest.raises(OwnError) as raised:
        pmt.compare(theory, study, **QUIET)
    assert raised.value.args == ("mine", 2)
    assert raised.value.__notes__


def test_an_error_in_a_flipped_theory_is_not_a_missing_claim(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d") + pm.Normal("e"), 1, observed=0.3)
    monkeypatch.setattr(Factory, "create_variable", lambda self, name: pm.Normal(name))
    theory = pmt.Theory("t", {"d": pmt.Absent(), "e": Factory()})
    result = pmt.compare(theory, pmt.Study("s", model), **QUIET)
    monkeypatch.undo()
    with pytest.raises(OwnError):
        result.claims()


def test_one_label_is_not_made_into_two_levels():
    def build(labels):
        with pm.Model(coords={"who": sorted(set(labels))}) as model:
            pm.Normal("y", pm.Normal("d", dims="who"), observed=[1.0, 2.0])
        return model

    study = pmt.Study("s", build, ["Zo\u00e9", "Zoe\u0301"])
    with pytest.raises(ValueError, match="differ only in Unicode form"):
        pmt.compare(pmt.Theory("t"), study, **QUIET)


def test_a_truncated_prior_keeps_the_bounds_of_what_was_cut():
    with pm.Model() as model:
        pm.Normal("y", pm.Truncated("a", pm.Gamma.dist(2, 1), upper=3), observed=1.0)
    for prediction in (pmt.Exactly(-1), pm.Uniform.dist(-1, 1)):
        with pytest.raises(ValueError, match="support"):
            pmt.Theory("t", {"a": prediction}).apply(model)
    for prediction in (pmt.Absent(), pmt.Exactly(3), pm.Uniform.dist(0, 3)):
        pmt.Theory("t", {"a": prediction}).apply(model)
