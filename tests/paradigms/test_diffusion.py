"""The diffusion paradigm against its formulas, and its test by quantiles."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.comparison.units import with_parts
from pymc_theories.paradigms import Diffusion
from tests.paradigms.tools import compared, log_likelihood

CUES = {"cue": ("careful", "fast")}
TASK = Diffusion(responses=("no", "word"), stimulus="shown", conditions=CUES)
VALUES = {"drift": 1.5, "boundary": 1.4, "bias": 0.45, "nondecision": 0.3, "contaminants": 0.03}
VALUES |= {"drift_cue": -0.3, "boundary_cue": -0.5, "bias_cue": 0.2, "nondecision_cue": -0.3}


def simulated(size, seed=0, task=TASK, **values):
    rng = np.random.default_rng(seed)
    design = {"cue": rng.choice(CUES["cue"], size), "shown": rng.choice(["no", "word"], size)}
    return task.simulate(pd.DataFrame(design), VALUES | values, rng)


def density(data, x):
    """The method of images, to 41 terms. The values may have a leading axis."""
    is_fast, is_word = (data["cue"] == "fast").to_numpy(), (data["response"] == "word").to_numpy()
    v = (x["drift"] + is_fast * x["drift_cue"]) * np.where(data["shown"] == "word", 1, -1)
    a = x["boundary"] * np.exp(is_fast * x["boundary_cue"])
    w = special.expit(special.logit(x["bias"]) + is_fast * x["bias_cue"])
    t = data["rt"].to_numpy() - x["nondecision"] * np.exp(is_fast * x["nondecision_cue"])
    v, w, u = np.where(is_word, -v, v), np.where(is_word, 1 - w, w), t.clip(1e-9) / a**2
    series = sum((w + 2 * j) * np.exp(-((w + 2 * j) ** 2) / (2 * u)) for j in range(-20, 21))
    own = np.exp(-v * a * w - v**2 * t / 2) * series / np.sqrt(2 * np.pi * u**3) / a**2
    return (1 - x["contaminants"]) * own + x["contaminants"] * stats.expon.pdf(data["rt"], 0, 2) / 2


def test_the_likelihood_is_the_series_whatever_the_spelling():
    data = simulated(200)
    expected = np.log(density(data, VALUES)).sum()
    assert log_likelihood(TASK(data), VALUES) == pytest.approx(expected)
    untidy = pd.read_csv(io.StringIO(data.to_csv(index=False).upper().replace("\n", " \n,,,\n")))
    assert log_likelihood(TASK(untidy), VALUES) == pytest.approx(expected)


def test_simulated_trials_follow_the_density():
    data = simulated(20_000, contaminants=0.2).query("cue == 'fast' and shown == 'word'")
    grid = np.linspace(-20, 20, 40_000)
    cells = pd.DataFrame({"rt": abs(grid), "response": np.where(grid > 0, "word", "no")})
    own = density(cells.assign(cue="fast", shown="word"), VALUES | {"contaminants": 0.2})
    signed = data["rt"] * np.where(data["response"] == "word", 1, -1)
    chances = own.cumsum() * (grid[1] - grid[0])
    assert stats.kstest(signed, lambda x: np.interp(x, grid, chances)).pvalue > 0.01


@pytest.mark.parametrize("share", [0.0, 0.03])
def test_the_error_bar_holds_at_the_moving_edge(share):
    """One fast trial bounds the non-decision time, or with contaminants gives it a second mode."""
    data = simulated(30, 3, contaminants=0)
    data.loc[0, ["rt", "cue"]] = 0.29, "careful"
    fixed = {k: pmt.Exactly(x) for k, x in VALUES.items() if k != "nondecision"}
    theory = pmt.Theory("edge", fixed | {"contaminants": pmt.Exactly(share)})
    [found] = compared(TASK, data, [theory]).table.itertuples()
    times = np.linspace(0.01, 1, 2000)
    with np.errstate(divide="ignore"):
        logs = np.log(
            density(data, VALUES | {"nondecision": times[:, None], "contaminants": share})
        )
    prior = stats.lognorm.logpdf(times, 0.5, scale=0.3)
    expected = special.logsumexp(logs.sum(-1) + prior) + np.log(times[1] - times[0])
    assert abs(found.log_evidence - expected) < 4 * found.se + 1e-5 < 0.08


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("rt", 523.0, "523.0 in row 4.*drop the row"),
        ("rt", -0.4, "-0.4 in row 4.*above zero"),
        ("rt", np.nan, "no value in row 4"),
        ("response", "maybe", r"'maybe' in row 4.*responses=\('no', 'word'\)"),
        ("cue", "slow", r"'slow' in row 4.*conditions\['cue'\]"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    data = simulated(10)
    data.loc[4, column] = value
    with pytest.raises(ValueError, match=message):
        TASK(data)


def test_milliseconds_and_a_number_for_a_switch_are_named():
    with pytest.raises(ValueError, match=r"in row 0.*milliseconds"):
        TASK(simulated(10).eval("rt = rt * 1000"))
    with pytest.raises(TypeError, match=r"True or False.*Exactly"):
        Diffusion(contaminants=0.05)


@pytest.mark.parametrize("by", [None, "id"])
def test_simulations_spell_the_responses_as_the_table_does(by, monkeypatch):
    """The first person never says no."""
    data = simulated(40).assign(id=np.repeat([1, 2], 20))
    data["response"] = pd.Categorical(np.where(data.index % 30 == 29, "No", "WORD"))
    known = pmt.Theory("known", {k: pmt.Exactly(x) for k, x in VALUES.items() if k != "drift"})
    study = pmt.Study("s", TASK, data, by=by, pooling=by and "independent")
    result, seen = pmt.compare([known], study, random_seed=1, progressbar=False), set()

    def effect(table):
        seen.update(table["response"])
        return table["rt"].mean()

    monkeypatch.setattr(Diffusion, "simulate", None)  # It is many times slower than a batch.
    pmt.falsify(result, effect, simulations=40, random_seed=1, progressbar=False)
    assert seen == {"No", "WORD"}


def test_a_categorical_column_takes_a_response_that_never_occurred():
    data = pd.DataFrame({"response": pd.Categorical(["word", "word"])})
    changed = with_parts(data, {"response": np.array(["no", "word"])})
    assert changed["response"].tolist() == ["no", "word"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depends_on": {"boundry": "cue"}, "conditions": CUES}, "boundary"),
        ({"depends_on": {"boundary": "cue"}}, "conditions="),
        ({"depends_on": {"boundary": None}, "conditions": CUES}, "the column None"),
        ({"conditions": {"response": (0, 1)}}, "different columns"),
        ({"responses": ("a", " A")}, "2 distinct"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Diffusion(**options)


@pytest.mark.parametrize("name", ["bias", "boundary"])
def test_contaminants_do_not_rescue_a_parameter_that_is_absent(name):
    with pytest.raises(pmt.InvalidModelError, match="not Absent"):
        compared(TASK, simulated(10), [pmt.Theory("none", {name: pmt.Absent()})])


def test_pooled_theories_remove_a_change_from_everyone():
    null, moves = TASK.theories("drift_cue", pooled=True)
    assert {*null.predictions} == {"drift_cue", "drift_cue_sd"} != {*moves.predictions}
    assert {x.effect for x in TASK.pooling()} == {*VALUES}


def test_quantiles_falsify_a_wrong_theory_and_spare_the_true_one(tmp_path):
    data = simulated(500, 1)
    true = {k: pmt.Exactly(x) for k, x in VALUES.items()}
    true["drift"] = pm.Normal.dist(1.5, 0.1)
    rivals = [
        pmt.Theory("true", true),
        pmt.Theory("one t0", true | {"nondecision_cue": pmt.Absent()}),
    ]
    result = compared(TASK, data.reindex([*range(9), -1, *range(9, 500)]), rivals)
    found = pmt.quantile_probabilities(result, simulations=60, random_seed=1, progressbar=False)
    assert found.table["falsified"].to_dict() == {"true": False, "one t0": True}
    assert "10% quantile" in found.table["worst"]["one t0"]
    fast = data[data["cue"] == "fast"]
    is_right = fast["response"] == fast["shown"]
    observed = found.statistics["observed"].sort_index()["true", "cue = fast", "correct"]
    assert observed["probability"] == pytest.approx(is_right.mean())
    assert observed["50% quantile"] == pytest.approx(fast["rt"][is_right].median())
    for backend in ("matplotlib", "plotly"):
        assert found.plot(backend=backend).data["observed"].count() == len(found.statistics)
