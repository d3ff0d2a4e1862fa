"""A rival who has only the specification gets the comparison's numbers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_theories as pmt
from pymc_theories import paradigms
from pymc_theories.comparison import specification
from pymc_theories.comparison.plan import Plan
from tests.density.rebuilding import log_density, rebuild, section

ANY = pmt.Theory("any")


def table(size=12):
    numbers = np.random.default_rng(size).normal(size=(size, 3))
    rows = pd.DataFrame(numbers, columns=["dose", "score", "z"])
    return rows.assign(arm=[*"cab"] * (size // 3), id=np.arange(size) // (size // 2))


def build(rows, scale=1.0):
    with pm.Model(coords={"arm": [*"abc"]}) as model:
        m, gain = pm.Normal("m", dims="arm"), pm.Normal("gain", 0, scale)
        arms = pd.Categorical(rows["arm"], [*"abc"]).codes
        pm.Normal("y", m[arms] + gain * rows["dose"].to_numpy(), 1, observed=rows["score"])
    return model


def specified(theories, model, rows, **options):
    study = pmt.Study("study", model, rows, **options)
    found = specification.of(Plan(theories, [study], None, True), study)
    return specification.Specification.from_json(found.to_json())


def test_a_rival_reproduces_the_evidence():
    theories = [
        pmt.Theory("null", {"gain": pmt.Absent()}),
        pmt.Theory("some", {"gain": pmt.Likely(0.2, 0.5), "m": pmt.Increasing()}),
    ]
    study = pmt.Study("study", build, table(), null={"gain": 0.1})
    result = pmt.compare(theories, [study], random_seed=1, progressbar=False)
    found = result.specification()
    assert "score ~ Normal(m[arm_code] + gain * dose, 1)" in found.text
    assert "'arm' in codes: 0 is 'a', 1 is 'b', 2 is 'c'" in found.text
    assert (found.nulls, found.units, found.observations) == ({"gain": "0.1", "m": "0"}, 1, 12)
    for name, row in result.table.iterrows():
        own = pmt.evidence(rebuild(found, name), potentials="prior", random_seed=2)
        error = np.hypot(own.se, row["se"])
        assert own.log_evidence == pytest.approx(row["log_evidence"], abs=4 * error + 1e-9)


def test_the_text_is_free_of_the_data_and_many_data_are_left_out():
    small, large = (specified([ANY], build, table(n)) for n in (12, 3000))
    assert small.text == large.text
    assert small.data
    assert not large.data


def test_units_keep_their_own_priors_under_the_hierarchy():
    def own(rows):
        return build(rows, 1.0 + rows["id"].iloc[0])

    pooling = pmt.Varying("m", sd=pm.HalfNormal.dist(0.2))
    found = specified([ANY], own, table(), by="id", pooling=pooling)
    assert "m_sd ~ HalfNormal(0.2)  # common to this study's units" in found.text
    assert "m_unit ~ Normal(m, m_sd, shape=3)\n" in found.text
    # With the units at the mean, the hierarchy adds the same term to each.
    point = {"m": [0.1, 0.2, 0.4], "m_unit": [0.1, 0.2, 0.4], "m_sd": 0.3, "gain": 0.6}
    gaps = [
        log_density(rebuild(found, unit=str(unit)), point) - log_density(own(rows), point)
        for unit, rows in table().groupby("id")
    ]
    assert gaps[0] == pytest.approx(gaps[1])


def test_each_kind_of_bet():
    bets = {"m": pmt.Positive(), "m[b]": pmt.Exactly(0.3), "gain": pmt.Agnostic(0.3)}
    theories = [pmt.Theory("bets", bets), pmt.Theory("joint", where=lambda v: v["gain"] ** 2 > 1)]
    text = specified(theories, build, table()).text
    assert section(text, "# Theory 'bets'") == [
        "restrict m[[0, 2]] > 0",
        "m[1] = 0.3",
        "gain = 0 unless present, where P(present) = 0.3",
    ]
    assert section(text, "# Theory 'joint'") == ["restrict gain ** 2 > 1"]


def test_linear_drops_a_slope_from_the_joint_prior():
    linear = paradigms.Linear("score ~ dose + z")
    [theory] = [x for x in linear.theories() if x.name == "z"]
    found = specified([theory], linear, table())
    [change] = [x for x in section(found.text, "# Theory") if x.startswith("[z] ~")]
    [joint] = [x for x in section(found.text, "# The model") if x.startswith("[dose, z] ~")]
    point = {"g_covariates": 0.4, "Intercept": 0.1, "log_sigma": 0.2, "dose": 0.5, "z": -0.3}
    whole = log_density(rebuild(found), point | {"slopes": [0.5, -0.3]})
    assert whole == pytest.approx(log_density(linear(table()), point))
    text = found.text.replace(joint, f"dose = 0.0\n{change}")
    reduced = rebuild(specification.Specification(text, {}, 1, 12, found.data))
    expected = log_density(theory.apply(linear(table())), point)
    assert log_density(reduced, point | {"slopes": [-0.3]}) == pytest.approx(expected)


def test_a_paradigm_is_rebuilt_by_its_call_and_by_its_notation():
    test = paradigms.TTest(value="score", priors={"d": pm.StudentT.dist(3, 0.35, sigma=0.1)})
    found = specified([ANY], test, table())
    again = eval(section(found.text, "# The paradigm")[0], {"pmt": pmt, "pm": pm})
    expected = log_density(test(table()), {"d": 0.4})
    assert log_density(again(table()), {"d": 0.4}) == expected
    assert log_density(rebuild(found), {"d": 0.4}) == pytest.approx(expected)
    assert found.observations == 12


def test_the_key_explains_what_numpy_lacks():
    def binary(rows):
        with pm.Model() as model:
            odds = pm.math.zeros(2)[1].set(pm.Normal("gain"))[rows["id"].to_numpy()]
            pm.Bernoulli("y", logit_p=odds, observed=rows["score"] > 0)
        return model

    key = specified([ANY], binary, table()).text.partition("# Key")[2]
    assert "logit_p is the log odds" in key and "set_subtensor(a[i], b) is a copy" in key
    assert "inc_subtensor" not in key
