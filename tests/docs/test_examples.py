"""Run the examples on data simulated in the published files' layouts."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.paradigms import KalmanBandit
from tests.paradigms import test_dcm
from tests.paradigms.test_learning import bandit
from tests.paradigms.tools import log_likelihood

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run an example in an empty folder on some tables, and return what it prints."""

    def run(name, *tables):
        monkeypatch.chdir(tmp_path)
        paths = [f"{i}.csv" for i in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        monkeypatch.setattr(sys, "argv", [name, *paths])
        load(name)["main"]()
        return capsys.readouterr().out

    return run


def test_the_eclipse_matches_its_closed_form(run):
    def score(deflection):
        return stats.norm.logpdf([1.98, 1.61], deflection, np.array([0.12, 0.3]) / 0.67449).sum()

    found = load("eddington")["weigh"]().table["log_evidence"].to_dict()
    expected = {"Einstein": score(1.75), "Newton": score(0.87), "none": score(0)}
    assert found == pytest.approx(expected, abs=1e-3)
    assert "favour 'Einstein'" in run("eddington")


def smiles(effects, size):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"lab": rng.choice([*"abcdefgh"], size), "subject": range(size)})
    people["condition"] = np.resize(list(effects), size)
    people["neutr"] = rng.normal(3, 1, size)
    people["happy"] = rng.normal(people.neutr + people.condition.map(effects), 0.7)
    return people


def test_the_integrated_mixed_model_is_the_full_one():
    """Its likelihood differs from that of all the ratings by a term that is free of parameters."""
    people = smiles({"mimicry": 0.5}, 20)
    model = load("many_smiles")["mixed_model"](people)
    rows = people.melt(["lab", "subject"], ["happy", "neutr"])
    pose = np.where(rows.variable == "happy", 1, -1) / np.sqrt(2)
    lab, subject = (np.equal.outer(*[rows[x].to_numpy()] * 2) for x in ("lab", "subject"))
    gaps = []
    for draw in np.random.default_rng(0).uniform(0.1, 2, (3, 6)):
        v = dict(
            zip(
                ["mean", "log_sigma", "pose", "g_subject", "g_lab", "g_lab_by_pose"],
                draw,
                strict=True,
            )
        )
        cov = (
            np.eye(40)
            + v["g_subject"] * subject
            + lab * (v["g_lab"] + v["g_lab_by_pose"] * np.outer(pose, pose))
        )
        sigma = np.exp(v["log_sigma"])
        full = stats.multivariate_normal(v["mean"] + sigma * v["pose"] * pose, sigma**2 * cov)
        gaps.append(full.logpdf(rows.value) - log_likelihood(model, v))
    assert np.ptp(gaps) < 1e-6


def test_many_smiles_finds_the_task_that_works(run):
    people = smiles({"mimicry": 1.5, "pentask": 0}, 200)
    rows = people.melt(["lab", "subject", "condition"], var_name="trial", value_name="happiness")
    lines = run("many_smiles", rows.rename(columns=str.upper)).splitlines()
    factors = {line.split()[0]: float(line.split()[-2]) for line in lines[-2:]}
    assert factors["mimicry"] > 30 and factors["pen"] < 1
    with pytest.raises(ValueError, match="a rating for both"):
        run("many_smiles", rows[1:])


def test_the_literature_example_finds_bias_in_barely_significant_results(run):
    errors = np.linspace(0.05, 0.3, 8)
    printed = run("published_literature", pd.DataFrame({"D": 2.05 * errors, " SE": errors}))
    factors = {line.split()[0]: float(line.split()[-2]) for line in printed.splitlines()[-3:]}
    assert factors["bias"] > 30 and factors["effect"] < 1


def test_the_bandit_example_finds_a_hybrid_explorer():
    rng = np.random.default_rng(0)
    learner = KalmanBandit(prior_variances=(100, 100), noise_variance=10)
    design, truth = (
        bandit([10] * 30, rng.normal(0, 10, (30, 2))),
        {"value": 0, "ucb": 0.15, "thompson": 1},
    )
    trials = pd.concat([learner.simulate(design, truth, rng).assign(subject=i) for i in range(4)])
    exceedance, result = load("gershman_bandits")["weigh"](trials.assign(mu2=trials.mean2, rt=500))
    assert result.table.index[0] == "hybrid"
    assert (exceedance.idxmax() == "hybrid").all()


@pytest.mark.slow
def test_the_attention_example_finds_the_modulated_connection(run):
    connections = ["photic->V1", "V1<->V5", "V5<->SPC", "motion:V1->V5", "attention:SPC->V5"]
    truth = test_dcm.TRUTH | {"attention:SPC->V5": 0.4}
    scans = test_dcm.attention(connections=connections).simulate(test_dcm.DESIGN, truth, 1)
    drift = pd.DataFrame({"drift": np.linspace(-1, 1, 360)})
    printed = run("attention_fmri", scans.assign(V5=scans.V5 + drift.drift), drift)
    assert "favour 'backward'" in printed and "approximate" in printed


@pytest.mark.slow
def test_the_worked_example_reaches_the_papers_conclusions(run, tmp_path):
    assert "favour 'A'" in run("adversarial_collaboration")
    assert "approximate" in (tmp_path / "adversarial_collaboration.html").read_text("utf-8")
    registration, report = (
        (tmp_path / f"adversarial_{x}.html").read_text("utf-8")
        for x in ("registration", "collaboration")
    )
    assert re.search("[0-9a-f]{64}", registration.partition("</nav>")[2])[0] in report
    assert "post hoc" in report and "Camp B" in report
    example = load("adversarial_collaboration")
    theories, studies = [example["A"], example["B"]], example["studies"]().values()
    result = pmt.compare(theories, studies, random_seed=1)
    assert list(result.table.index) == ["A", "B"]
    assert (result.table["kind"] == "approximate").all()
    imaging = result.units("fMRI").sum("unit").to_pandas()
    # A and the winning branch of B are one model, but two optimisations of it.
    assert imaging["A"] - imaging["B"] == pytest.approx(np.log(2), abs=1e-4)
    claims = result.claims()
    assert (claims.loc["A"] > 3).all()
    assert claims.loc["B", "attention:V5->V1"] == 0
    assert (claims.loc["B", ["bias_change", "sensitivity_change"]] < -3).all()


@pytest.mark.slow
def test_the_learning_rules_example_finds_the_rule_that_made_the_data(run, tmp_path):
    assert "favour 'delta'" in run("learning_rules")
    assert "Kalman" in (tmp_path / "learning_rules.html").read_text("utf-8")
