"""The lead of a report is true in every case."""

import numpy as np
import pandas as pd
import pytest

import pymc_theories as pmt
from pymc_theories.analysis.ranking import best_first, factor_text, factor_words, rank
from pymc_theories.analysis.robustness import Robustness
from pymc_theories.comparison.totals import Total
from pymc_theories.report.drawing import Album
from pymc_theories.report.plain_verdict import answer, default_question, reading
from tests.comparison.normal import NULL, QUIET, sites, study


def table(*evidence, weights=1.0, kind="estimate", doubtful=False):
    errors = 0.01 * np.eye(len(evidence))
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = [*map(Total, np.log(evidence), errors, strict=True)]
        ranked = rank(totals, pd.Index([*"abc"[: len(totals)]]), np.log(weights))
    return best_first(ranked.assign(kind=kind, doubtful=doubtful))


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (table(1, 12), "are 12 times as probable under 'b' as under 'a'. That is moderate"),
        (table(1, 3e9, 1e2), "30 million times as probable under 'b' as under the runner-up, 'c'"),
        (table(2, 1), "weak evidence, too little to choose"),
        (table(1, 1.01), "does not separate 'b' from 'a'"),
        (table(1), "no verdict on 'a'"),
        (table(0, 1), "possible under 'b', and impossible under 'a'"),
        (table(0, 0), "impossible under every theory"),
        (table(1, np.nan), "evidence for 'b' could not be computed"),
        (table(1, 12, doubtful=True), "Do not rely on these figures"),
        (table(1, 12, kind="approximate"), "come from an approximation"),
    ],
)
def test_the_answer(found, words):
    assert words in answer(found)


def test_weights_can_overturn_the_evidence():
    weights = pd.Series({"a": 9.0, "b": 1.0})
    text = reading(table(1, 3, weights=weights.to_numpy()), weights)
    assert "take 'a' from a probability of 90% to 75%. It ends as the most probable" in text
    assert "from a probability of 50% to over 99.9%" in reading(table(1, 1e9), weights**0)
    assert reading(table(0, 0), weights) == ""


def test_a_question_names_only_a_few_theories():
    assert default_question(pd.Index([*"abc"])).endswith("best: 'a', 'b' or 'c'?")
    assert "1,000 theories" in default_question(pd.RangeIndex(1000))


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (279.85, "280"),
        (999.7, "1,000"),
        (123456, "120,000"),
        (999_999, "1 million"),
        (1.6e13, "16 trillion"),
        (1e23, "more than 1,000 trillion"),
    ],
)
def test_a_factor_needs_no_powers(factor, words):
    assert factor_words(np.log(factor)) == words


def test_a_small_factor_does_not_underflow():
    assert factor_text(-np.log(10) * 1000.5) == "1 / 3.2e1000"


@pytest.mark.parametrize(
    ("outcomes", "gaps", "gap", "words"),
    [
        ("holds holds", (30, 60), "", "At best, they are more than 1,000 trillion times"),
        ("holds weak", (4, 0.5), "", "survives in direction, but not in strength"),
        ("weak weak", (0.4, 0.5), "", "too slight to settle"),
        ("holds reversed", (4, -np.log(5e7)), "", "50 million times as probable under its best"),
        ("holds holds", (np.inf, np.inf), "", "possible under '{a}' and impossible under its"),
        ("holds holds", (4, 5), "For 'x', no.", "Checked in only some studies: what happens if"),
    ],
)
def test_how_far_the_verdict_survives(outcomes, gaps, gap, words):
    columns = {"outcome": outcomes.split(), "log_bf": gaps, "not_checked": ["", gap], "leader": "b"}
    text = Robustness(pd.DataFrame(columns, ["as stated", "priors twice as wide"]), "{a}").verdict
    assert words in text
    assert "Not checked" not in text


@pytest.mark.slow
def test_the_lead_says_in_lay_words_which_bets_came_late(tmp_path, monkeypatch):
    monkeypatch.setattr(Album, "add", lambda *_: "figure.svg")  # Drawing takes seconds.
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register(first := [NULL, pmt.Theory("some", {"d": pmt.Exactly(1.0)})])
    ledger.add(study(rows := sites(2)), first, **QUIET)
    revised = [NULL, pmt.Theory("some", {"d": pmt.Exactly(0.5)})]
    ledger.rescore([study(rows)], revised, **QUIET)
    ledger.report(path := tmp_path / "report.md")
    lead, _, notes = path.read_text("utf-8").partition("### Technical notes")
    assert "The bets of 'some' that are scored here were not on record before 'sites'" in lead
    gap = (((rows["y"] - 1) ** 2 - rows["y"] ** 2) / rows["se"] ** 2).sum() / 2
    assert f"follows. The data are {factor_words(-gap)} times as probable under 'some'" in lead
    assert "bets of 'null'" not in lead
    for jargon in ("post hoc", "Registered:", "Pooling:"):
        assert jargon not in lead and jargon in notes
