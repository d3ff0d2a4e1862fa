"""All the paradigms read untidy tables, batch over units, and are plain PyMC."""

import io
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile import Mode

import pymc_theories as pmt
from pymc_theories import paradigms
from pymc_theories.density import sharing
from pymc_theories.density.audit import audit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.target import Density
from tests.paradigms.tools import log_evidence, log_likelihood

BANDIT = {"arms": ("left", "right"), "means": ("x", "y")}
PARADIGMS = [
    paradigms.Psychometric(level="x", conditions=("a", "b", "c"), link="probit", lapses=True),
    paradigms.Threshold(level="x", conditions=("a", "b", "c"), sigmoid="gumbel", axis="log"),
    paradigms.EffectSize(se="y"),
    paradigms.Correlation("x", "y"),
    paradigms.ReportedR(n="pairs"),
    paradigms.Proportion(labels=("heads", "tails")),
    paradigms.ReportedT(),
    paradigms.ReportedMeans(mean=("x", "level"), sd=("y", "z"), n=("n", "cues")),
    paradigms.TTest(baseline="x"),
    paradigms.DeltaRule(**BANDIT, asymmetry=True, perseveration=True),
    paradigms.KalmanBandit(**BANDIT, prior_variances=(1, 2), noise_variance=1),
    paradigms.Accumulation(evidence="level", trials="n"),
    paradigms.CueCombination(rule="switching", cue="condition", cues=("a", "b", "c"), conflict="x"),
    paradigms.Estimation(
        stimulus="x",
        stimulus_mean=0,
        stimulus_sd=1,
        feedback="condition",
        feedbacks=("a", "b"),
        unseen="c",
    ),
    paradigms.DCM(regions=["V1", "V5"], inputs=["on"], connections=["on->V1", "on:V1->V5"], tr=2),
]
VALUE = 0.4
every = pytest.mark.parametrize("paradigm", PARADIGMS, ids=lambda x: type(x).__name__)


class Values(dict):
    """The same value for any parameter."""

    def __contains__(self, name):
        return True

    def __missing__(self, name):
        return VALUE


def table(paradigm, seed, size=24):
    rng = np.random.default_rng(seed)
    design = pd.DataFrame(rng.uniform(0.1, 0.9, (size, 4)), columns=["x", "y", "z", "level"])
    design = design.assign(
        n=rng.integers(2, 30, size),
        cues=rng.integers(2, 9, size),
        on=rng.integers(0, 2, size),
        condition=rng.choice([*"abc"], size),
        block=np.sort(rng.integers(1, 5, size)),
    )
    return paradigm.simulate(design.assign(pairs=design.n + 1), Values(), rng)


def likelihood(paradigm, data):
    model = paradigm(data)
    return log_likelihood(model, {rv.name: np.full(rv.type.shape, VALUE) for rv in model.free_RVs})


def test_the_list_is_complete():
    tested_apart = {"Contingency", "Diffusion", "Linear", "PublicationBias"}
    # Their parameters cannot all take one value.
    assert {type(x).__name__ for x in PARADIGMS} | tested_apart == {*paradigms.__all__} - {"Wiener"}


@every
def test_an_untidy_file_gives_the_clean_result(paradigm):
    clean = table(paradigm, 0)
    lines = clean.to_csv(index=False).upper().replace(",", " , ").splitlines()
    commas = "," * (clean.shape[1] - 1)
    text = "\n".join([*lines[:5], commas, *lines[5:], commas.replace(",", ", ")])
    untidy = pd.read_csv(io.StringIO(text))
    assert likelihood(paradigm, untidy) == pytest.approx(likelihood(paradigm, clean))
    before = untidy.copy()
    redrawn = paradigm.simulate(untidy, Values(), 1)
    pd.testing.assert_frame_equal(untidy, before)
    assert list(redrawn.columns) == list(untidy.columns)
    expected = likelihood(paradigm, paradigm.simulate(clean, Values(), 1))
    assert likelihood(paradigm, redrawn) == pytest.approx(expected)


@every
def test_units_share_one_graph_that_agrees_with_pymc(paradigm):
    copied = pickle.loads(pickle.dumps(paradigm))
    models = [copied(table(paradigm, seed, size)) for seed, size in enumerate([24, 24, 31])]
    [(units, shared)] = sharing.group(map(ModelGraph.of, models))
    assert units == [0, 1, 2]
    density = Density(shared, audit(shared.graph, None))
    with np.errstate(all="ignore"):
        x = np.full((3, 2, density.dim), 0.1)
        values, slopes = density.gradient(x)
    model, mode = models[2], Mode(linker="py", optimizer="fast_compile")
    point = {v.name: np.full(model.values_to_rvs[v].type.shape, 0.1) for v in model.value_vars}
    logp, dlogp = model.compile_fn([model.logp(), model.dlogp()], mode=mode)(point)
    assert values[2, 0] == pytest.approx(logp)
    np.testing.assert_allclose(np.sort(slopes[2, 0]), np.sort(dlogp), rtol=1e-6)


@every
def test_pymc_draws_from_the_prior(paradigm):
    model = paradigm(table(paradigm, 0))
    [observed] = model.observed_RVs
    draws = pm.draw(observed, 3, random_seed=1, mode=Mode(linker="py", optimizer=None))
    assert draws.shape[1:] == model.rvs_to_values[observed].type.shape
    assert np.isfinite(draws).all() and draws.std() > 0


def test_vectors_are_labelled():
    model = PARADIGMS[-1](table(PARADIGMS[-1], 0))
    assert model.coords == {"region": ("V1", "V5")}
    assert model.named_vars_to_dims["transit"] == ("region",)


@pytest.mark.slow
@every
def test_pymcs_sampler_agrees_with_the_posterior_of_the_evidence(paradigm):
    model = paradigm(table(paradigm, 0))
    options = {"model": model, "random_seed": 1, "progressbar": False}
    chains = pm.sample(
        1500, tune=500, chains=4, cores=1, compute_convergence_checks=False, **options
    )
    # A DCM with a weak signal has a minor mode, in which some chains stay.
    best = chains["posterior"].isel(
        chain=chains["sample_stats"]["logp"].mean("draw").argmax("chain")
    )
    draws = pmt.evidence(**options).idata["posterior"]
    for name in (rv.name for rv in model.free_RVs):
        gap = draws[name].median(["chain", "draw"]) - best[name].median("draw")
        assert (abs(gap) < 0.3 * draws[name].std(["chain", "draw"])).all()


def test_a_prior_can_be_replaced_and_serves_many_variables():
    narrow = pm.Normal.dist(0, 0.1)
    paradigm = paradigms.Psychometric(
        level="x", conditions=("a", "b", "c"), priors={"bias": narrow, "bias_change": narrow}
    )
    data = table(paradigm, 0)
    plain = paradigms.Psychometric(level="x", conditions=("a", "b", "c"))(data)
    expected = log_evidence(plain, {"bias": narrow, "bias_change": narrow})
    assert log_evidence(paradigm(data)) == pytest.approx(expected, abs=0.03)


def test_a_paradigm_builds_a_model_of_its_own_inside_another():
    with pm.Model() as outer:
        inner = paradigms.EffectSize()(pd.DataFrame({"estimate": [1], "se": 1}))
    assert not outer.named_vars
    assert log_evidence(inner, {"d": pmt.Absent()}) == pytest.approx(-0.5 - np.log(2 * np.pi) / 2)


ROWS = pd.DataFrame({"level": [-1, 0, 1], "condition": [0, 1, 0], "response": [0, 1, 1], "n": 1})
CURVE = paradigms.Psychometric()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (ROWS.rename(columns={"level": "levels"}), "no column 'level'. Did you mean 'levels'"),
        (ROWS.rename(columns={"level": "Level", "n": "LEVEL "}), "could each be 'level'"),
        (ROWS.assign(level=["-1", "0,5", "1"]), "'level' holds '0,5' in row 1.*decimal point"),
        (ROWS.assign(level=[0, np.inf, 1]), "'level' holds inf"),
        (ROWS.assign(level=2), "one value only"),
        (ROWS.assign(response=[0, None, 1]), "'response' has no value in row 1"),
        (ROWS.assign(response=[0, 7, 1]), "holds 7 in row 1.*trials="),
        (ROWS.assign(condition=[1, 2, 1]), r"holds 2 in row 1.*conditions=\(0, 1\)"),
        (ROWS[:0], "no rows"),
        (pd.DataFrame({"id": [1, 2, "Total"]}).join(ROWS), "row 2. That row looks like a summary"),
        (pd.read_csv(io.StringIO(ROWS.to_csv(sep=";"))), "read it with sep=';'"),
        (pd.read_csv(io.StringIO("Results,,,,\n" + ROWS.to_csv())), "with skiprows="),
    ],
)
def test_a_bad_table_is_named(data, message):
    with pytest.raises(ValueError, match=message):
        CURVE(data)


def test_a_heading_may_have_spaces_for_underscores():
    paradigm = paradigms.Psychometric(level="tone_level")
    renamed = ROWS.rename(columns={"level": "Tone Level"})
    assert likelihood(paradigm, renamed) == likelihood(CURVE, ROWS)


@pytest.mark.parametrize("answers", [[False, True, True], ["No", " YES", "yes"], ["0", "1.0", 1]])
def test_answers_may_be_spelt_several_ways(answers):
    assert likelihood(CURVE, ROWS.assign(response=answers)) == likelihood(CURVE, ROWS)


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: CURVE("trials.csv"), TypeError, "takes a pandas DataFrame"),
        (
            lambda: paradigms.Psychometric(trials="n")(ROWS.assign(response=2)),
            ValueError,
            "more than",
        ),
        (
            lambda: paradigms.Psychometric(priors={"bais": pm.Normal.dist()})(ROWS),
            ValueError,
            "mean 'bias'",
        ),
        (lambda: paradigms.Psychometric(priors={"bias": 0})(ROWS), TypeError, r"pm.X.dist"),
        (lambda: CURVE.simulate(ROWS, {"bias": 0}), ValueError, "no value for 'sensitivity'"),
        (
            lambda: CURVE.simulate(ROWS, Values(bias=[1, 2])),
            ValueError,
            "'bias' must be finite and of shape",
        ),
    ],
)
def test_bad_arguments_are_named(act, error, message):
    with pytest.raises(error, match=message):
        act()
