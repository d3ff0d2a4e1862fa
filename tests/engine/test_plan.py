"""What the plan tries, what it says of that, and when it stops."""

import pytest
from threadpoolctl import threadpool_limits

import pymc_theories as pmt
from pymc_theories.engine import schedule
from pymc_theories.estimators import base
from tests.engine.checks import check_evidence, evidence_of
from tests.problems import PROBLEMS


def test_the_attempts_name_what_was_accepted_and_what_declined():
    result = check_evidence(*PROBLEMS["two_hundred_groups"](0))
    attempts = result.attempts
    assert list(attempts.index[attempts["outcome"] == "accepted"]) == ["hyperparameters"]
    assert attempts.loc["hyperparameters", "log_evidence"] == result.log_evidence
    assert attempts.loc["independent blocks", "outcome"] == "not_separable"


def test_an_unreachable_tolerance_gives_up_by_default_and_says_what_it_found(monkeypatch):
    for module in (base, schedule):
        monkeypatch.setattr(module, "DEFAULT_SECONDS", 1.0)
    model, truth = PROBLEMS["eight_schools"](0)
    with pytest.raises(pmt.UnreliableEvidenceError, match="Raise the budget") as caught:
        evidence_of(model, tolerance=1e-7)
    best = caught.value.result
    assert best.log_evidence == pytest.approx(truth, abs=0.05)
    assert {"above_tolerance", "out_of_budget"} <= set(best.attempts["outcome"])


def test_the_progress_bar_names_the_step_and_its_error(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    pmt.evidence(PROBLEMS["t_test"](0)[0], tolerance=1e-4, random_seed=1)
    assert "tempering, se 0.0" in capsys.readouterr().err


def test_the_numbers_are_the_same_on_any_number_of_threads():
    model, found = PROBLEMS["long_logistic"](0)[0], []
    for count in (1, 2):
        with threadpool_limits(count):
            found.append(evidence_of(model).log_evidence)
    assert found[0] == pytest.approx(found[1], abs=1e-8)
