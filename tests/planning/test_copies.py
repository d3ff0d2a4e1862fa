"""Outcomes that reach a model as plain arrays, beside designs that only look as if they did."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_theories as pmt
from pymc_theories.planning.feedback import probe
from tests.comparison.normal import EFFECT, NULL, QUIET

RNG = np.random.default_rng(0)
Y, OTHER, PANEL = 3 * RNG.normal(size=40), RNG.normal(size=40), RNG.normal(size=(8, 6))
CHOICES, TIME = RNG.integers(2, size=60), np.arange(40.0)
SHUFFLE = RNG.permutation(39)
STIMULI = RNG.integers(2, size=200)
ANSWERS, HABITS = STIMULI ^ (RNG.random(200) < 0.1), np.cumsum(RNG.random(200) < 0.2) % 2


def regression(x, y):
    with pm.Model() as model:
        if np.ndim(x) > np.ndim(y):
            pm.Normal("y", x @ pm.Normal("d", shape=x.shape[-1]), observed=y)
        else:
            pm.Normal("y", pm.Normal("d") * x, observed=y)
    return model


def fed_back(model):
    return probe(pmt.Study("s", model), model).fed_back


def lag(y, by=1):
    return np.r_[np.zeros(by), y[:-by]]


COPIES = {
    "lagged": (Y[:-1], Y[1:]),
    "short": (Y[:8], Y[1:9]),
    "scaled and shifted": ((Y[:-1] - Y.mean()) / 7, Y[1:]),
    "single precision": (Y[:-1].astype("float32") / 7, Y[1:]),
    "seasonal": (2 * Y[:-12], Y[12:]),
    "padded": (lag(Y, 3) + 1, Y),
    "in a design matrix": (np.c_[np.ones(40), OTHER, lag(Y, 2) / 2], Y),
    "squashed": (np.tanh(Y[:-1]), Y[1:]),
    "squared": (Y[:-1] ** 2, Y[1:]),
    "its sign": (np.sign(Y[:-1]), Y[1:]),
    "differences observed": (Y[:-1], np.diff(Y)),
    "logs observed": (np.exp(Y[:-1]), Y[1:]),
    "moving average": (lag(Y) + lag(Y, 2) + lag(Y, 3), Y),
    "delta rule": (lag(pd.Series(Y).ewm(alpha=0.3, adjust=False).mean().to_numpy()), Y),
    "subjects by trials": (PANEL[:, :-1] / 2, PANEL[:, 1:]),
    "trials by subjects": (PANEL[:-1] / 2, PANEL[1:]),
    "restarts": (np.c_[np.zeros(8), PANEL[:, :-1] / 2].ravel(), PANEL.ravel()),
    "shuffled rows": (Y[:-1][SHUFFLE], Y[1:][SHUFFLE]),
    "previous choice": (lag(CHOICES), CHOICES),
    "previous choice as a sign": (lag(2 * CHOICES - 1), CHOICES),
    "previous choice beside its stimulus": (np.c_[STIMULI, lag(ANSWERS)], ANSWERS),
    "previous choice, mostly repeated": (lag(HABITS), HABITS),
    "share of choices": (lag(pd.Series(CHOICES).ewm(alpha=0.3, adjust=False).mean()), CHOICES),
    "lagged in the graph": (pt.concatenate([pt.zeros(1), pt.constant(Y)[:-1]]), Y),
}
HONEST = {
    "zeros": (OTHER, np.zeros(40)),
    "noise": (OTHER, Y),
    "the predictor as placeholder": (OTHER, OTHER),
    "a lagged stimulus": (np.c_[OTHER, lag(OTHER)], 2 * OTHER),
    "the previous stimulus of an accurate subject": (np.c_[STIMULI, lag(STIMULI)], ANSWERS),
    "the previous stimulus, without the present one": (lag(STIMULI), ANSWERS),
    "a ramp": (TIME / 3, TIME),
    "a ramp and a curve": (TIME**2, TIME),
    "a strong trend": (TIME, TIME + Y / 100),
    "a wave": (np.sin(TIME), np.cos(TIME)),
    "a cycle": (TIME % 3, (TIME + 1) % 3),
    "alternation": (TIME % 2, (TIME + 1) % 2),
    "blocks": (1.0 * (TIME > 21), 1.0 * (TIME > 19)),
    "a strong alternating effect": (TIME % 2, 50 * (TIME % 2) + Y),
    "a strong cyclic effect": (TIME % 4, 50 * (TIME % 4) + Y),
    "a strong block effect": (TIME // 10, 50 * (TIME // 10) + Y),
    "dummies": (np.eye(40)[:, :12], CHOICES[:40]),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_the_outcomes_is_found(name):
    assert fed_back(regression(*COPIES[name])) == "y"


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_design_passes(name):
    assert fed_back(regression(*HONEST[name])) is None


def test_a_lag_taken_after_the_parameter_and_a_mediator_are_found():
    with pm.Model() as model:
        pm.Normal("y", pt.concatenate([pt.zeros(1), (pm.Normal("d") * Y)[:-1]]), observed=Y)
    assert fed_back(model) == "y"
    with pm.Model() as model:
        pm.Normal("m", pm.Normal("a"), observed=OTHER)
        pm.Normal("y", pm.Normal("d") * OTHER, observed=Y)
    assert fed_back(model) == "m"


def test_every_planning_call_refuses_a_finished_autoregression():
    model, theories = regression(Y[:-1], Y[1:]), [EFFECT, NULL]
    result = pmt.compare(theories, pmt.Study("s", model), **QUIET)
    for call in (
        lambda: pmt.recover(theories, model, **QUIET),
        lambda: pmt.information_gain(theories, {"a": model}, **QUIET),
        lambda: pmt.sample_size(theories, lambda n: regression(Y[: n - 1], Y[1:n]), [20], **QUIET),
        lambda: pmt.search_design(theories, lambda n: model, {"n": [1, 2]}, **QUIET),
        lambda: pmt.falsify(result, lambda x: x["y"].var(), **QUIET),
    ):
        with pytest.raises(pmt.InvalidModelError, match=r"feeds.*pass a builder.*simulate="):
            call()


def test_a_column_that_was_lagged_before_the_builder_is_found():
    def build(rows):
        return regression(rows["previous"].to_numpy(), rows["y"].to_numpy())

    rows = pd.DataFrame({"y": Y, "previous": lag(Y)})
    with pytest.raises(pmt.InvalidModelError, match="feeds the values of 'y'"):
        pmt.recover([EFFECT, NULL], pmt.Study("s", build, rows), **QUIET)


def test_a_builder_that_takes_no_other_outcomes_is_not_presumed_open_loop():
    def build(y):
        if y.any():
            raise RuntimeError("the builder's own complaint")
        return regression(lag(y), y)

    with pytest.raises(pmt.InvalidModelError, match="own complaint") as caught:
        pmt.recover([EFFECT, NULL], pmt.Study("s", build, np.zeros(20)), **QUIET)
    assert isinstance(caught.value.__cause__, RuntimeError)
