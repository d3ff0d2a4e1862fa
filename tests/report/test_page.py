import re
from io import StringIO

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_theories as pmt
from examples import psychophysics
from pymc_theories.report.blocks import settled
from pymc_theories.report.methods_text import fitting_text
from pymc_theories.report.study_sections import Studies
from tests.comparison.normal import EFFECT, NULL, QUIET, each, sites, study
from tests.plots import cases
from tests.plots.cases import SITES
from tests.report.reading import Page, reported


def test_a_page_holds_the_verdict_theories_plots_methods_and_versions(tmp_path):
    result = cases.plain()
    page = reported(result, tmp_path)
    assert page.by_tag["p"][0] == "Which theory predicts the data better: 'null' or 'effect'?"
    top = page.by_tag["p"][: page.by_tag["p"].index(result.verdict.splitlines()[0])]
    assert {*result.verdict.splitlines()[1:], *result.robustness().verdict.splitlines()} < {*top}
    assert not re.search(r"\bnats?\b", " ".join(top))
    assert "as registered" not in page.text.lower()
    assert page.by_tag["pre"][:3] == [repr(NULL), repr(EFFECT), result.specification().text]
    assert ["sites", "5", "5", "independent"] in page.rows
    assert ["d", "0"] in page.rows
    best = next(row for row in page.rows if row[0] == "effect")
    assert float(best[1]) == pytest.approx(each(SITES).sum(), abs=0.02)
    assert len(page.pictures) == 7
    assert "Not shown" not in page.text
    assert all(link.startswith("#") for link in page.links)
    assert ["pymc", pm.__version__] in page.rows
    assert ["effect", "sites", "5", "importance"] in [row[:4] for row in page.rows]
    cited = [item.partition(". ")[0] for item in page.by_tag["li"]]
    assert "Kass & Raftery 1995" in cited
    assert "Meng" not in page.text


def test_the_data_on_the_page_have_all_their_digits():
    [section] = settled(Studies(cases.plain(), None).data())
    shown = pd.concat(pd.read_csv(StringIO(x.blocks[0].text)) for x in section.blocks)
    assert shown["y"].to_numpy() == pytest.approx(SITES["y"].to_numpy(), rel=1e-14)


def test_the_seed_on_the_page_repeats_the_comparison(tmp_path):
    first = pmt.compare([EFFECT], study(SITES[:1]), progressbar=False)
    [seed] = [row[1] for row in reported(first, tmp_path).rows if row[0] == "seed"]
    again = pmt.compare([EFFECT], study(SITES[:1]), random_seed=int(seed), progressbar=False)
    assert again.table.equals(first.table)


def test_a_loaded_result_gives_the_same_page(tmp_path):
    cases.shared().save(tmp_path / "result.nc")
    live, loaded = (
        reported(cases.shared(), tmp_path),
        reported(pmt.load(tmp_path / "result.nc"), tmp_path),
    )
    assert loaded.text == live.text
    assert loaded.pictures.keys() == live.pictures.keys()


def test_what_was_not_stored_is_said(tmp_path):
    pmt.compare([EFFECT, NULL], study(SITES[:1]), **QUIET).save(tmp_path / "x.nc", complete=False)
    page = reported(pmt.load(tmp_path / "x.nc"), tmp_path)
    assert "Not shown: What each bet claimed. The flipped theories were not fitted" in page.text
    assert any("was not stored" in label for label in page.picture("believed"))


def test_names_stay_text(tmp_path):
    page = reported(cases.crowded(), tmp_path)
    assert set(cases.NAMES) <= set(page.by_tag["th"])
    assert "Study: </h2><script>" in page.by_tag["h2"]
    assert {x for x in cases.NAMES if len(x) < 26} <= set(page.picture("evidence against"))
    assert "$d$" in page.picture("claimed")
    assert "Not shown" not in page.text


def test_caveats_reach_the_sentences_tables_and_plots(tmp_path):
    page = reported(cases.spoilt(np.nan), tmp_path)
    assert "a <mode> was missed" in page.by_tag["td"]
    assert "1 of the 10 fits failed a check." in page.by_tag["p"]
    assert "(doubtful)" in page.picture("evidence against")
    page = reported(cases.coins("laplace"), tmp_path)
    assert "The totals are approximate" in page.text
    assert "Laplace's approximation" in page.text
    assert {"(approximate)", "data impossible"} <= set(page.picture("evidence against"))


def test_an_unknown_estimator_is_named_as_it_is():
    result = cases.plain()
    text = fitting_text(
        result.diagnostics.assign(method="guesswork"), result.to_datatree().attrs, False
    )
    assert "by guesswork, in 10 fits" in text


def test_several_studies_are_set_against_a_reference(tmp_path):
    page = reported(cases.two_studies(), tmp_path, reference="null", question="Is it <b>real?")
    assert page.by_tag["p"][0] == "Is it <b>real?"
    row, rows = next(row for row in page.rows if row[:2] == ["<i>main", "effect"]), sites(3, 1)
    assert float(row[2].split()[0]) == pytest.approx(sum(each(rows) - each(rows, 0)), abs=0.03)
    assert {"Study: pilot", "Study: <i>main"} < set(page.by_tag["h2"])


def test_a_ledger_reports_before_and_after_its_first_study(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    with pytest.raises(ValueError, match="Register the theories first"):
        ledger.report(tmp_path / "report.html")
    ledger.register([EFFECT, NULL])
    page = reported(ledger, tmp_path)
    assert page.by_tag["pre"][:3] == [ledger.digest, repr(EFFECT), repr(NULL)]
    assert set(ledger.theories["fingerprint"]) < set(page.by_tag["td"])
    assert "No study has been added" in page.text
    result = ledger.add(study(SITES), **QUIET)
    page = reported(pmt.load(ledger.path), tmp_path)
    assert result.verdict.splitlines()[0] in page.by_tag["p"]
    assert len(page.pictures) == 7
    assert ["seed", "1"] in page.rows
    with pytest.raises(ValueError, match="ledger's own file"):
        ledger.report(ledger.path)
    assert result.verdict.splitlines()[0] in Page(ledger._repr_html_()).text


def test_a_bet_that_no_study_tested_claims_nothing(tmp_path):
    theory = pmt.Theory("far-sighted", {"d": pmt.Present(), "later": pmt.Absent()})
    result = pmt.Ledger(tmp_path / "ledger.nc").add(study(SITES[:1]), [theory], **QUIET)
    assert reported(result, tmp_path).picture("claimed").count("untested") == 1


def test_any_table_can_be_included_under_a_heading(tmp_path):
    influence = cases.plain().influence()
    page = reported(cases.plain(), tmp_path, include={"Influence": influence})
    assert "Influence" in page.by_tag["h2"]
    assert {f"{x:.3f}" for x in influence["contribution"]} < set(page.text.split())


def test_bad_arguments_leave_the_old_page(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(TypeError, match=r"include= takes results.*not a str"):
        cases.plain().report(path, include="criteria")
    with pytest.raises(ValueError, match="There is no theory 'nul'"):
        cases.plain().report(path, reference="nul")
    with pytest.raises(TypeError, match="question= takes text, not a int"):
        cases.plain().report(path, question=1)
    with pytest.raises(FileNotFoundError, match="There is no folder"):
        cases.plain().report(tmp_path / "missing" / "report.html")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_the_users_figures_and_style_are_left_alone(tmp_path):
    plt.switch_backend("agg")
    result = pmt.compare([NULL], study(SITES[:1]), **QUIET)
    result.report(tmp_path / "plain.html")
    with plt.style.context("dark_background"):
        own = plt.figure()
        result.report(tmp_path / "dark.html")
        assert plt.get_fignums() == [own.number]
        assert plt.rcParams["figure.facecolor"] == "black"
    plt.close(own)
    assert (tmp_path / "plain.html").read_bytes() == (tmp_path / "dark.html").read_bytes()


def test_thirty_two_subjects_take_under_five_megabytes(tmp_path):
    trials = psychophysics.simulate(seed=1)
    design = pmt.Study("s", psychophysics.psychometric, trials, by="subject", pooling="independent")
    result = pmt.compare(psychophysics.THEORIES, design, **QUIET)
    result.report(path := tmp_path / "report.html")
    assert path.stat().st_size < 5e6
    assert len(Page(path.read_text("utf-8")).pictures) == 7
