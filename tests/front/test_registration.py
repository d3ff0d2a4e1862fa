"""A ledger says "as registered" only of what was registered, and shows every departure."""

import hashlib
import json
import sys
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_theories as pmt
from pymc_theories.comparison.ledger.audit_trail import Finding
from tests.comparison.normal import EFFECT, NULL, QUIET, each, mean_model, sites, study
from tests.report.reading import reported

ROWS = sites(3, 1)
RIVALS = [pmt.Theory("half", {"d": pmt.Exactly(0.5)}), NULL]


@pytest.fixture
def ledger(tmp_path):
    return pmt.Ledger(tmp_path / "ledger.nc")


def planned(name="sites", pooling="independent", **options):
    return pmt.Study(name, mean_model, pooling=pooling, **options)


def wide_model(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 5), rows["se"].to_numpy(), observed=rows["y"].to_numpy())
    return model


def changed(ledger):
    audit = pmt.load(ledger.path).audit
    return audit[audit["status"] == "changed"].droplevel("study")


def test_a_study_that_keeps_to_its_plan_is_as_registered(ledger, tmp_path):
    options = {"studies": planned(by="site"), "stopping": pmt.StoppingRule(3), "question": "Why?"}
    ledger.register(RIVALS, **options)
    lodged, registration = ledger.digest, (page := reported(ledger, tmp_path)).text
    assert {"half", "null"} <= {*page.picture("prior on the effects")}
    assert lodged in registration and 'pm.Normal("d", 0, 1)' in registration
    result = pmt.load(ledger.path).add(study(ROWS), RIVALS, **QUIET)
    assert {*ledger.audit["status"]} == {"registered"} == {*ledger.studies["analysis"]}
    assert "regist" not in result.verdict
    ledger.register(RIVALS, **options)
    page = reported(ledger, tmp_path).text
    assert ledger.digest == lodged and lodged in page
    assert "'sites' is as registered" in page and "Why?" in page


def test_anyone_can_recompute_the_digest(ledger):
    ledger.register(replace(NULL, rationale="Rien n'a changé."), studies=planned())
    log = xr.load_datatree(ledger.path, engine="h5netcdf")["log"]["entry"].values
    lines = "".join(json.dumps(json.loads(x), sort_keys=True) + "\n" for x in log)
    assert ledger.digest == hashlib.sha256(lines.encode()).hexdigest()


@pytest.mark.parametrize(
    ("run", "aspect", "registered", "actual"),
    [
        (study(ROWS, pmt.Shared("d")), "pooling_within", "independent", "d shared"),
        (study(ROWS, null={"d": 0.1}), "null", "0 for every", "d = 0.1"),
        (study(ROWS, method="laplace"), "method", "auto", "laplace"),
        (replace(study(ROWS), model=wide_model), "model", '"d", 0, 1', '"d", 0, 5'),
        (replace(study(ROWS.assign(lab=[0, 0, 1])), by="lab"), "split", "by site", "by lab"),
    ],
)
def test_a_departure_stands_beside_the_plan(ledger, run, aspect, registered, actual):
    ledger.register(RIVALS, studies=planned(by="site"))
    verdict = ledger.add(run, **QUIET).verdict
    assert changed(ledger).index.tolist() == [aspect]
    [row] = ledger.studies.to_dict("records")
    assert row[aspect] == row["analysis"] == "changed"
    assert all(x in y for x in (registered, actual) for y in (verdict, row["departures"]))


def test_a_spreads_prior_is_part_of_the_pooling(ledger):
    narrow, wide = (pmt.Varying("d", sd=pm.HalfNormal.dist(x)) for x in (0.1, 1))
    ledger.register(NULL, studies=planned(pooling=narrow))
    ledger.add(study(ROWS[:1], wide), **QUIET)
    assert changed(ledger).index.tolist() == ["pooling_within"]


def test_new_weights_and_new_rivals_are_departures(ledger):
    ledger.register(RIVALS, studies=planned())
    verdict = ledger.add(study(ROWS), [replace(NULL, weight=3)], **QUIET).verdict
    assert changed(ledger).index.tolist() == ["theories", "weights"]
    assert "Registered: 'half' 0.5, 'null' 0.5. Run: 'half' 0.25, 'null' 0.75." in verdict


def test_the_pooling_across_studies_is_held_to(ledger):
    ledger.register(
        RIVALS, studies=[planned("a", None), planned("b", None)], pooling=pmt.Shared("d")
    )
    again, first = pmt.load(ledger.path), pmt.Study("a", mean_model, ROWS)
    with pytest.raises(ValueError, match="across studies is d shared"):
        again.add(first, RIVALS, **QUIET)
    verdict = again.add(first, RIVALS, pooling="independent", **QUIET).verdict
    assert changed(ledger).index.tolist() == ["pooling_across"]
    assert "Registered, but not in this total: 'b'" in verdict


def test_a_model_alone_leaves_the_pooling_unregistered(ledger, tmp_path):
    ledger.register(RIVALS, {"sites": mean_model})
    verdict = ledger.add(study(ROWS), **QUIET).verdict
    [row] = ledger.studies.to_dict("records")
    assert (row["model"], row["pooling_within"]) == ("registered", "unregistered")
    assert "The pooling within 'sites' was not registered" in verdict
    rows = reported(ledger, tmp_path).rows
    assert ["pooling within the study", "not registered", "independent"] in rows
    with pytest.raises(ValueError, match="too late to register its pooling"):
        ledger.register(studies=planned())


def test_an_amended_plan_and_an_edited_rationale_are_disclosed(ledger):
    ledger.register(RIVALS, studies=planned(pooling=pmt.Shared("d")))
    ledger.register(studies=planned())
    result = ledger.add(study(ROWS), [replace(NULL, rationale="We knew.")], **QUIET)
    assert "amended before it was added, in its pooling within" in result.verdict
    assert "'null' were written or edited after 'sites'" in result.verdict
    assert result.theories["rationale"]["null"] == "We knew." and len(ledger.theories) == 2


@pytest.mark.parametrize(
    ("sizes", "count", "factor", "status"),
    [
        ([2, 4], 2, 0.5, "registered"),
        ([2, 4], 2, 2, "changed"),
        ([2, 4], 4, 2, "registered"),
        ([2, 4], 4, 0.5, "changed"),
        ([2, 4], 3, 2, "changed"),
    ],
)
def test_a_study_is_held_to_its_stopping_rule(ledger, sizes, count, factor, status):
    """The threshold is `factor` times the Bayes factor at the first look."""
    rows = sites(4, 1, mean=1.5)
    first = each(rows[:2].assign(y=rows["y"] - 0.5), 0).sum() - each(rows[:2], 0).sum()
    rule = pmt.StoppingRule(sizes, threshold=factor * 2.718281828**first)
    ledger.register(RIVALS, studies=planned(), stopping=rule)
    ledger.add(study(rows[:count]), **QUIET)
    assert ledger.studies["stopping"].tolist() == [status]


def test_a_rule_in_words_is_never_called_kept(ledger):
    ledger.register(RIVALS, studies=planned(), stopping="until the grant ends")
    ledger.add(study(ROWS), **QUIET)
    assert ledger.studies["stopping"].tolist() == ["unchecked"]


def test_a_design_gives_the_predictions_and_the_evidence_to_expect(ledger, tmp_path):
    later = pmt.Theory("effect", {**EFFECT.predictions, "other": pmt.Absent()})
    ledger.register([later, NULL], studies=study(ROWS.assign(y=0.0)))
    ledger.registration(tmp_path / "page.html", simulations=20, progressbar=False)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "d ~ Normal(0, 1)" in page and "misleading" in page and page.count("<img") >= 3


def test_bad_plans_are_refused_and_nothing_is_written(ledger):
    with pytest.raises(TypeError, match="function that builds it"):
        ledger.register(NULL, studies=pmt.Study("s", mean_model(ROWS)))
    with pytest.raises(ValueError, match="stopping names the study 'site'"):
        ledger.register(NULL, studies=planned(), stopping={"site": "soon"})
    with pytest.raises(ValueError, match="several with a threshold"):
        pmt.StoppingRule([10, 20])
    with pytest.raises(ValueError, match="'dd'"):
        ledger.register(NULL, studies=study(ROWS, pmt.Shared("dd")))
    assert not ledger.path.exists()


def test_a_return_to_an_earlier_version_is_the_bet_that_stands(ledger):
    for theory in (RIVALS[0], pmt.Theory("half", {"d": pmt.Exactly(0.7)}), RIVALS[0]):
        ledger.register(theory, studies=planned())
    assert ledger.untested["prediction"]["half", "d"] == "exactly 0.5"
    verdict = ledger.add(study(ROWS), **QUIET).verdict
    assert changed(ledger).empty and "'half' was revised before the first study" in verdict


@pytest.mark.slow
def test_a_refit_by_another_method_is_a_departure(ledger):
    plans = [planned(x, None) for x in "ab"]
    ledger.register(NULL, studies=plans, pooling=pmt.Shared("d"))
    ledger.add(pmt.Study("a", mean_model, ROWS), **QUIET)
    ledger.add(pmt.Study("b", mean_model, sites(3, 2)), method="laplace", **QUIET)
    assert ledger.studies["method"].tolist() == ["changed", "changed"]


def test_real_data_as_the_design_and_unsplit_data_are_disclosed(ledger):
    whole = pmt.Study("sites", mean_model, ROWS, pooling="independent")
    ledger.register(NULL, studies=whole)
    verdict = ledger.add(whole, **QUIET).verdict
    assert "data already at hand" in verdict and "analysed as one unit" in verdict


def test_potentials_can_be_registered_after_their_model(ledger):
    ledger.register(NULL, {"sites": mean_model})
    ledger.register(studies=planned(potentials="prior"))
    verdict = ledger.add(study(ROWS, potentials="likelihood"), **QUIET).verdict
    assert changed(ledger).index.tolist() == ["model"] and "amended" not in verdict


def test_a_page_never_shows_the_model_of_an_outdated_design(ledger, tmp_path):
    ledger.register(NULL, studies=study(ROWS))
    ledger.register(studies=replace(planned(), model=wide_model))
    page = reported(pmt.load(ledger.path), tmp_path).text
    assert '"d", 0, 5' in page and "d ~ Normal(0, 1)" not in page


def scaled_model(rows, prior):
    return rows.outcome, prior


def importing_model(rows):
    from lab_settings import WIDTH

    return WIDTH


def test_the_same_plan_in_other_words_is_no_amendment(ledger, monkeypatch):
    def register(one, columns, null):
        priors = {x: pm.Normal.dist(0, one) for x in columns}
        pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(one), covariates=priors)
        model = partial(scaled_model, prior=[one, np.array([one]), pm.HalfNormal.dist(one), priors])
        own = pmt.Theory("own", model=model, weight=one)
        ledger.register(own, studies=pmt.Study("s", model, pooling=pooling, null=null))
        return ledger.digest

    first = register(1, "ab", None)
    monkeypatch.setitem(globals(), "outcome", 3)  # It only shares the name of a column.
    assert register(1.0, "ba", {"m[a]": 0}) == first != register(1.5, "ab", None)


def test_a_prior_that_a_builder_imports_as_it_runs_is_registered(ledger, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab_settings", settings := ModuleType("lab_settings"))
    for settings.WIDTH in (1, 1, 5):
        ledger.register(models={"s": importing_model})
    assert len(ledger.models) == 2


def test_a_long_departure_shows_where_it_differs():
    before, after = (f"{'a, ' * 200}width={x}" for x in (1, 5))
    sentence = Finding("s", "model", "changed", before, after).sentence()
    assert "width=1" in sentence and "width=5" in sentence
