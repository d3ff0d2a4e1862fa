import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import pymc_theories as pmt
from pymc_theories.paradigms import Threshold
from tests.paradigms.tools import compared, log_likelihood

SIGMOIDS = {
    "normal": stats.norm,
    "logistic": stats.logistic,
    "gumbel": stats.gumbel_l,
    "reverse_gumbel": stats.gumbel_r,
}
SEEN = pd.DataFrame(
    {"level": [0, 0.005, 0.01, 0.02, 0.04, 0.9], "response": [0, 2, 9, 24, 30, 30], "n": 30}
)
WEIBULL = {"trials": "n", "sigmoid": "gumbel", "axis": "log", "condition": None}


def sigmoid(name, x, threshold, width):
    family = SIGMOIDS[name]
    return family.cdf(family.median() + np.ptp(family.interval(0.9)) * (x - threshold) / width)


@pytest.mark.parametrize(
    ("name", "options", "floor"),
    [
        *((name, {"axis": "log"}, 0.1) for name in SIGMOIDS),
        ("gumbel", {"alternatives": 3}, 1 / 3),
        ("normal", {"equal_asymptotes": True}, 0.04),
    ],
)
def test_likelihood_and_simulator_follow_psignifits_curve(name, options, floor):
    paradigm = Threshold(trials="n", sigmoid=name, **options)
    data = pd.DataFrame({"level": [0, 1, 2, 3, 5] * 2, "condition": np.repeat([0, 1], 5), "n": 20})
    data["response"] = [3, 5, 11, 16, 19, 4, 4, 9, 12, 18]
    with np.errstate(divide="ignore"):
        x, middle = (np.log(data.level), np.log(2)) if "axis" in options else (data.level, 2)
    rise = sigmoid(name, x, middle + 0.3 * data.condition, 2.5 * np.exp(-0.2 * data.condition))
    p = floor + (1 - 0.04 - floor) * rise
    values = {"threshold": 2, "width": 2.5, "threshold_change": 0.3, "width_change": -0.2}
    values |= {"lapse": 0.04} | ({"guess": floor} if "axis" in options else {})
    expected = stats.binom.logpmf(data.response, 20, p).sum()
    assert log_likelihood(paradigm(data), values) == pytest.approx(expected)
    drawn = paradigm.simulate(data.assign(n=10**6), values, 1)
    np.testing.assert_allclose(drawn.response / 10**6, p, atol=0.002)


def test_the_weibull_has_its_textbook_form_threshold_and_width():
    def weibull(x):
        return 1 - np.exp(-((x / 0.02) ** 3))

    low, middle, high = (
        optimize.brentq(lambda x, p: weibull(x) - p, 0, 1, (p,)) for p in (0.05, 0.5, 0.95)
    )
    values = {"threshold": middle, "width": np.log(high / low), "guess": 0.02}
    expected = stats.binom.logpmf(SEEN.response, 30, 0.02 + 0.98 * weibull(SEEN.level)).sum()
    model = Threshold(**WEIBULL, lapses=False)(SEEN)
    assert log_likelihood(model, values) == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1, 100])
def test_a_perfect_observer_matches_quadrature_in_any_unit(unit):
    z, x = np.linspace(-6, 6, 401), np.log(SEEN.level[1:].to_numpy())
    middle, scale = (x[0] + x[-1]) / 2, np.ptp(x) / 4
    with np.errstate(over="ignore"):
        p = sigmoid("gumbel", x, middle + scale * z[:, None, None], 2 * scale * np.exp(z[:, None]))
    weights = stats.norm.pdf(z) * 0.03
    expected = np.log(
        weights @ np.exp(stats.binom.logpmf(SEEN.response[1:], 30, p).sum(-1)) @ weights
    )
    perfect = [pmt.Theory("perfect", {"lapse": pmt.Absent(), "guess": pmt.Absent()})]
    table = compared(Threshold(**WEIBULL), SEEN.assign(level=unit * SEEN.level), perfect).table
    assert abs(table.log_evidence.item() - expected) < 4 * table.se.item()


def test_a_false_alarm_rules_out_an_observer_who_never_guesses():
    rivals = [pmt.Theory("guesses"), pmt.Theory("never", {"guess": pmt.Absent()})]
    alarmed = SEEN.assign(response=[1, 2, 9, 24, 30, 30])
    table = compared(Threshold(**WEIBULL), alarmed, rivals).table
    assert table.log_evidence["never"] == -np.inf < table.log_evidence["guesses"]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Threshold(sigmoid="weibull"), "sigmoid='gumbel' and axis='log'"),
        (lambda: Threshold(axis="log", span=(0, 1)), "span must lie above zero"),
        (lambda: Threshold(alternatives=2, equal_asymptotes=True), "yes/no"),
        (lambda: Threshold(**WEIBULL)(SEEN.assign(level=SEEN.level - 1)), "'level' holds -1"),
        (lambda: Threshold(**WEIBULL)(SEEN[:2]), "fewer than two levels above zero"),
        (lambda: Threshold(**WEIBULL)(SEEN[:1]), "fewer than two levels above zero"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
