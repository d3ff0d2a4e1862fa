"""A verdict says where a tested effect has one of Bambi's automatic priors."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.comparison.plan import Plan
from tests.comparison.normal import QUIET
from tests.problems.tooth_growth import TEETH, automatic_log_evidence

NOTE = "automatic priors"
OWN, STATED = bmb.Prior("Normal", mu=0, sigma=5), pm.Normal.dist(0, 5)
RIVALS = [pmt.Theory("none", {"supp": pmt.Absent()}), pmt.Theory("some")]


def notes(theories, model, *data, **options):
    study = pmt.Study("s", model, *data, **options)
    return " ".join(Plan(theories, study, None, False).notes(study))


def test_tooth_growth_and_its_note_survive_a_file_a_report_and_a_ledger(tmp_path):
    theories = [pmt.Theory("additive", {"supp:C(mg)": pmt.Absent()}), pmt.Theory("full")]
    study = pmt.Study("teeth", bmb.Model("len ~ supp * C(mg)", TEETH))
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register(theories)
    result = ledger.add(study, tolerance=0.05, **QUIET)
    supp, dose = (TEETH[["supp"]] == "VC").to_numpy(float), TEETH[["mg"]].to_numpy() == [1, 2]
    whole = np.hstack([supp, dose, supp * dose])
    truth = [automatic_log_evidence(x, whole) for x in (whole[:, :3], whole)]
    assert np.exp(truth[0] - truth[1]) == pytest.approx(11.1, abs=0.1)
    assert (abs(result.table["log_evidence"] - truth) < 4 * result.table["se"]).all()
    result.save(tmp_path / "result.nc")
    loaded, reopened = pmt.load(tmp_path / "result.nc"), pmt.Ledger(tmp_path / "ledger.nc")
    for text in (
        result.verdict,
        loaded.verdict,
        reopened.comparison().verdict,
        loaded._repr_html_(),
    ):
        assert NOTE in text and "priors={" in text and "paradigms.Linear" in text


@pytest.mark.parametrize(
    ("first", "second", "priors", "named"),
    [
        ({"dose": pmt.Absent()}, {}, {}, "'dose'"),
        ({"dose": pmt.Absent()}, {}, {"dose": OWN}, None),
        ({"dose": pmt.Absent()}, {"dose": STATED}, {}, None),
        ({"dose": pmt.Absent()}, {"dose": pmt.Positive()}, {"supp": OWN}, "'dose'"),
        ({"dose": STATED}, {}, {}, "'dose'"),
        ({"dose[low]": pmt.Absent()}, {"dose[low]": STATED}, {}, None),
        ({"dose": pmt.Absent()}, {"dose[low]": STATED}, {}, "'dose'"),
        ({"dose": pmt.Absent(), "dose[low]": pmt.Present()}, {"dose": STATED}, {}, "'dose'"),
        ({"dose": STATED, "dose[low]": pmt.Positive()}, {"dose": pmt.Absent()}, {}, None),
        ({"supp": pmt.Agnostic()}, {"supp": pmt.Exactly(1)}, {}, "'supp'"),
        ({"1|cage": pmt.Absent()}, {}, {}, "'1|cage_sigma'"),
        ({"1|cage": pmt.Absent()}, {"1|cage_sigma": pm.HalfNormal.dist()}, {}, None),
        ({}, {}, {}, None),
    ],
)
def test_the_note_names_just_the_tested_effects(first, second, priors, named):
    model = bmb.Model("len ~ supp + dose + (1|cage)", TEETH, priors=priors)
    text = notes([pmt.Theory("a", first), pmt.Theory("b", second)], model)
    assert f"on {named} rests on {NOTE}" in text if named else not text


def test_a_restriction_tests_its_effects():
    theory = pmt.Theory("t", where=lambda v: v["dose[low]"] < v["dose[high]"])
    assert "on 'dose' rests" in notes(theory, bmb.Model("len ~ supp + dose", TEETH))


def test_rival_formulas_test_the_terms_in_which_they_differ():
    models = [bmb.Model(f"len ~ {x}", TEETH) for x in ("mg", "mg + supp")]
    theories = [pmt.Theory(str(i), model=x) for i, x in enumerate(models)]
    assert "on 'supp' rests" in notes(theories, None)
    applied = [pmt.Theory(x.name, model={"s": x.apply(models[1])}) for x in RIVALS]
    assert "on 'supp' rests" in notes(applied, None)


def test_the_fix_is_written_as_bambi_takes_it():
    model = bmb.Model(bmb.Formula("len ~ 1", "sigma ~ supp"), TEETH)
    text = notes([pmt.Theory("t", {"sigma_supp": pmt.Positive()})], model)
    assert "priors={'sigma': {'supp': bmb.Prior(...)}}" in text and "outcome" not in text


def test_a_builder_may_return_a_bambi_model():
    def build(rows):
        return bmb.Model("len ~ supp", rows)

    assert NOTE in notes(RIVALS, build, TEETH, by="dose", pooling="independent")
    pooled = pmt.Study("s", build, TEETH, by="dose", pooling=pmt.Shared("supp"))
    with pytest.raises(ValueError, match="automatic priors to each unit's data"):
        pmt.compare(RIVALS, pooled)


def test_units_with_other_reference_levels_are_not_pooled():
    def build(rows):
        return bmb.Model("len ~ dose", rows, priors={"dose": OWN})

    parts = {x: TEETH[TEETH["dose"] != x] for x in ("high", "low")}
    theory = pmt.Theory("t", {"dose[mid]": pmt.Positive()})
    assert "not the same in every model" in notes(theory, build, parts, pooling="independent")
    with pytest.raises(ValueError, match="set of labels"):
        pmt.compare(theory, pmt.Study("s", build, parts, pooling=pmt.Shared("dose")))


def test_dropped_rows_and_doubtful_labels_are_reported():
    labels = pd.Categorical(["OJ", "oj", "VC"] * 20)
    rows = TEETH.assign(len=TEETH["len"].where(TEETH.index > 0), supp=labels)
    text = notes(RIVALS, bmb.Model("len ~ supp", rows, dropna=True))
    assert "gaps are in 'len'" in text and "'OJ' and 'oj'" in text and "No row has" not in text


def test_a_reference_level_without_rows_is_reported():
    labels = pd.Categorical(TEETH["supp"], ["none", "OJ", "VC"], ordered=True)
    model = bmb.Model("len ~ supp", TEETH.assign(supp=labels))
    assert "No row has the level 'none' of 'supp'" in notes(RIVALS, model)


@pytest.mark.slow
def test_reduction_and_sensitivity_carry_the_note():
    model, quick = bmb.Model("len ~ supp", TEETH), QUIET | {"tolerance": 0.2}
    assert NOTE in pmt.reduce(RIVALS, model, **quick).verdict
    assert NOTE in pmt.search_effects(model, ["supp"], **quick).verdict

    def above(bound):
        return pmt.Theory("above", {"supp": pmt.Between(bound, None)})

    curve = pmt.sensitivity([above, RIVALS[0]], pmt.Study("s", model), {"bound": [-9, -8]}, **quick)
    assert NOTE in curve.verdict


def test_held_out_data_must_be_coded_as_the_fitted_were():
    def model(rows, **options):
        return bmb.Model("len ~ 0 + mg", rows, priors={"mg": OWN, "sigma": 5.0}, **options)

    old, new = TEETH[::2], TEETH[1::4]
    result = pmt.compare(pmt.Theory("t"), pmt.Study("s", model(old)), **QUIET)
    precision = (1 + (old["mg"] ** 2).sum()) / 25
    mean = (old["mg"] * old["len"]).sum() / 25 / precision
    scale = np.sqrt(25 + new["mg"] ** 2 / precision)
    truth = stats.norm.logpdf(new["len"], mean * new["mg"], scale).sum()
    found = result.held_out(model(new)).iloc[0]
    assert found["elpd"] == pytest.approx(truth, abs=4 * found["se"])
    for formula in ("len ~ mg", "len ~ 0 + I(2 * scale(mg))"):
        with pytest.raises(ValueError, match="center_predictors=False"):
            result.held_out(bmb.Model(formula, new))
