"""Theories name a Bambi model's terms and levels as its formula does."""

import bambi as bmb
import numpy as np
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.density.expressions import sample
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory import levels
from tests.comparison.normal import QUIET
from tests.problems.tooth_growth import TEETH

ROWS = TEETH[::3].assign(len=np.random.default_rng(0).normal(size=20))
Y = ROWS["len"].to_numpy()
STANDARD = bmb.Prior("Normal", mu=0, sigma=1)


def model(formula, **options):
    priors = {"common": STANDARD, "sigma": 1.0}
    return bmb.Model(formula, ROWS, priors=priors, **{"center_predictors": False} | options)


def log_gaussian(columns):
    return stats.multivariate_normal.logpdf(Y, cov=np.eye(20) + columns @ columns.T)


def check(theory, bambi_model, truth):
    found = pmt.compare(theory, pmt.Study("s", bambi_model), **QUIET).table.iloc[0]
    assert found["log_evidence"] == pytest.approx(truth, abs=4 * found["se"] + 1e-3)


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("0 + dose", ["dose[{dose}]"]),
        ("T(dose, 'mid')", ['T(dose,"mid")[{dose}]']),
        ("C(mg)", ["C(mg)[{mg:g}]"]),
        ("supp * dose", ["supp[{supp}]", "dose[{dose}]", "supp : dose[{supp},{dose}]"]),
        ("dose + dose:supp", ["dose['{dose}']", "dose:supp[{dose}, {supp}]"]),
        (
            "S(dose) * C(supp, Sum)",
            ["S(dose)[{dose}]", "C(supp,Sum)[{supp}]", "S(dose):C(supp, Sum)[{dose}, {supp}]"],
        ),
        ("(dose | cage)", ["1|cage[{cage}]", "(dose | cage)[{cage}, {dose}]"]),
    ],
)
def test_the_levels_of_a_row_add_up_to_its_prediction(formula, keys):
    graph = ModelGraph.of(model(f"len ~ {formula}"))
    variables = {**graph.latent, **graph.deterministics}
    rows = ROWS.to_dict("records")
    sums = [
        sum(levels.named(k.format(**row), graph).value(variables) for k in keys) for row in rows
    ]
    [mu], *found = sample([variables["mu"] - variables.get("Intercept", 0), *sums])
    assert np.ravel(found) == pytest.approx(mu)


def ordered_truth():
    """Integrate with the reference level, 'high', at the top of the order."""
    columns = np.column_stack([np.ones(20), ROWS["dose"] == "low", ROWS["dose"] == "mid"])
    cov = np.linalg.inv(np.eye(3) + columns.T @ columns)
    gaps = np.array([[0, 1, -1], [0, 0, 1]])
    inside = stats.multivariate_normal.cdf([0, 0], gaps @ cov @ columns.T @ Y, gaps @ cov @ gaps.T)
    return log_gaussian(columns) + np.log(8 * inside)


def test_an_order_may_include_the_reference_level():
    def rises(v):
        return (v["dose[low]"] < v["dose[mid]"]) & (v["dose[mid]"] < v["dose[high]"])

    for where in (rises, "dose[low] < dose[mid] < dose[high]"):
        check(pmt.Theory("t", where=where), model("len ~ dose"), ordered_truth())


@pytest.mark.parametrize(
    ("formula", "where", "column"),
    [
        ("dose", "dose[low] = dose[high]", ROWS["dose"] == "mid"),
        ("C(mg)", "C(mg)[0.5] = C(mg)[1]", ROWS["mg"] == 2),
        ("dose", "dose[low] = dose[mid]", (ROWS["dose"] != "high") / 2**0.5),
        # With a sum of zero, these two levels are minus half of the third.
        ("S(dose)", "S(dose)[low] = S(dose)[mid]", (3 * (ROWS["dose"] == "high") - 1) / 5**0.5),
    ],
)
def test_an_equality_may_include_a_level_without_a_coefficient(formula, where, column):
    truth = log_gaussian(np.c_[np.ones(20), column])
    check(pmt.Theory("t", where=where), model(f"len ~ {formula}"), truth)


def test_a_hypothesis_that_the_reference_level_breaks_is_refused():
    with pytest.raises(ValueError, match="reference level"):
        pmt.Theory("t", where="supp[OJ] > 0").apply(model("len ~ supp"))


@pytest.mark.parametrize("true", [pmt.Absent(), pmt.Exactly(0), pmt.Between(-1, 1)])
def test_a_true_statement_about_the_reference_level_changes_nothing(true):
    theory = pmt.Theory("t", {"dose[high]": true, "dose[low]": pmt.Absent()})
    check(theory, model("len ~ dose"), log_gaussian(np.c_[np.ones(20), ROWS["dose"] == "mid"]))


@pytest.mark.parametrize("noncentered", [True, False])
def test_a_group_specific_term_can_be_absent(noncentered):
    bambi_model = model("len ~ (1|cage)", noncentered=noncentered)
    theory = pmt.Theory("t", {"(1 | cage)": pmt.Absent()})
    check(theory, bambi_model, log_gaussian(np.ones((20, 1))))


def test_a_term_keeps_its_name_beside_an_alias():
    aliased = model("len ~ supp")
    aliased.set_alias({"supp": "juice"})
    for name in ("supp", "juice"):
        theory = pmt.Theory("t", {f"{name}[OJ]": pmt.Absent(), f"{name}[VC]": pmt.Exactly(2)})
        assert (pmt.simulate(theory.apply(aliased), 2).prior["juice"] == 2).all()


@pytest.mark.parametrize(
    ("formula", "predictions", "message"),
    [
        ("supp", {"supp[OJ]": pmt.Positive()}, "reference level.*cannot be positive"),
        ("supp", {"supp[OJ]": pmt.Present()}, "reference level"),
        ("supp", {"supp[OJ]": pmt.Agnostic()}, "reference level"),
        ("supp", {"supp[OJ]": pmt.Exactly(1)}, "reference level"),
        ("supp * dose", {"supp:dose[VC, high]": pmt.Outside(-1, 1)}, "reference level"),
        ("dose", {"dose[hihg]": pmt.Absent()}, r"Did you mean 'dose\[high\]'"),
        ("S(dose)", {"S(dose)[mid]": pmt.Absent()}, "no coefficient of its own.*where="),
        ("(1|cage)", {"1|cage[a]": pmt.Absent()}, "noncentered=False"),
        ("(1|cage)", {"1|cage": pmt.Positive()}, "noncentered=False"),
    ],
)
def test_a_prediction_that_cannot_hold_is_refused(formula, predictions, message):
    theory, bambi_model = pmt.Theory("t", predictions), model(f"len ~ {formula}")
    with pytest.raises(ValueError, match=message):
        theory.apply(bambi_model)
    with pytest.raises(ValueError, match=message):
        pmt.compare(theory, pmt.Study("s", bambi_model))


@pytest.mark.parametrize(
    "keys", [("1|cage", "(1|cage)"), ("C(mg)[1]", "C(mg)[1.0]"), ("C( mg )", "C(mg)[2.0]")]
)
def test_theories_must_spell_an_effect_alike(keys):
    theories = [pmt.Theory(key, {key: pmt.Absent()}) for key in keys]
    with pytest.raises(ValueError, match="Spell it one way"):
        pmt.compare(theories, model("len ~ C(mg) + (1|cage)"))


def test_a_reference_level_has_no_null_value():
    with pytest.raises(ValueError, match="no coefficient"):
        pmt.Theory("t").apply(model("len ~ supp"), null={"supp[OJ]": 1})


def test_a_centred_intercept_is_pointed_out():
    theory = pmt.Theory("t", {"Intercept": pmt.Absent()})
    centred = model("len ~ mg", center_predictors=True)
    with pytest.warns(UserWarning, match="center_predictors=False"):
        theory.apply(centred)
    assert "at their means" in pmt.compare(theory, pmt.Study("s", centred), **QUIET).verdict
    check(theory, model("len ~ mg"), log_gaussian(ROWS[["mg"]].to_numpy()))
