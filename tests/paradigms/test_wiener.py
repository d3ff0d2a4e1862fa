"""The diffusion's density against closed forms and long series, and its draws against that."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import integrate, stats

import pymc_theories as pmt
from pymc_theories.paradigms import Wiener
from tests.comparison.normal import QUIET

INPUTS = [pt.vector(), *pt.scalars(*"vawts")]
LOGP = pm.logp(Wiener.dist(*INPUTS[1:]), INPUTS[0])
MODE = pytensor.compile.Mode(linker="py", optimizer=None)
log_density = pytensor.function(INPUTS, LOGP, mode=MODE)
CASES = [(1, 1.2, 0.5, 0.3, 0), (0, 2, 0.1, 0, 0), (-4, 0.7, 0.97, 0.2, 0), (0.5, 1.5, 0.4, 0.1, 2)]


def cumulative(v, a, w, t0, sv):
    """Integrate the density over signed times, in log time on each side."""
    logs = np.linspace(-14, 6, 20_001)
    t = np.exp(logs)
    lower, upper = (
        integrate.cumulative_simpson(
            t * np.exp(log_density(sign * (t0 + t), v, a, w, t0, sv)), x=logs, initial=0
        )
        for sign in (-1, 1)
    )
    return np.r_[-t0 - t[::-1], t0 + t], lower[-1] + np.r_[-lower[::-1], upper]


@pytest.mark.parametrize("parameters", CASES)
def test_it_integrates_to_one_and_its_draws_follow_it(parameters):
    times, shares = cumulative(*parameters)
    assert shares[-1] == pytest.approx(1, abs=1e-7)
    draws = pm.draw(Wiener.dist(*parameters, shape=100_000), random_seed=1, mode=MODE)
    assert stats.kstest(draws, lambda x: np.interp(x, times, shares)).pvalue > 0.001


def test_the_chance_of_the_lower_boundary_is_the_gamblers_ruin():
    times, shares = cumulative(0.8, 1.5, 0.3, 0.2, 0)
    assert np.interp(0, times, shares) == pytest.approx(1 - np.expm1(-0.72) / np.expm1(-2.4))


@pytest.mark.parametrize("w", [1e-4, 0.3, 0.9, 1 - 1e-4])
def test_it_matches_long_series_in_both_tails(w):
    short, long, j = (
        np.geomspace(1e-3, 0.6, 50),
        np.geomspace(0.1, 100, 50),
        np.arange(-40, 41)[:, None],
    )
    images = ((w + 2 * j) * np.exp(-((w + 2 * j) ** 2) / (2 * short))).sum(0) / np.sqrt(
        2 * np.pi * short**3
    )
    modes = np.pi / 2 * (j * np.exp(-(j**2) * np.pi**2 * long / 2) * np.sin(j * np.pi * w)).sum(0)
    found = log_density(-np.r_[short, long], 0, 1, w, 0, 0)
    assert found == pytest.approx(np.log(np.r_[images, modes]), abs=1e-7, rel=0)


def test_the_gradient_is_right_and_survives_a_response_that_is_too_fast():
    with_guesses = pt.logaddexp(LOGP, -5.0).sum()
    both = pytensor.function(INPUTS, [with_guesses, *pt.grad(with_guesses, INPUTS[1:])], mode=MODE)
    times, at = np.array([0.1, 0.25, -0.5, 3.0]), np.array([0.7, 1.3, 0.4, 0.2, 0.6])
    slopes = [(both(times, *at + h)[0] - both(times, *at - h)[0]) / 2e-6 for h in 1e-6 * np.eye(5)]
    assert both(times, *at)[1:] == pytest.approx(slopes, rel=1e-5)


def test_invalid_parameters_are_refused():
    with pytest.raises(ParameterValueError, match="0 < w < 1"), np.errstate(all="ignore"):
        log_density([0.5], 1, 1, 1.5, 0, 0)
    with pytest.raises(ValueError, match="a > 0"):
        pm.draw(Wiener.dist(1, -1), mode=MODE)


def test_the_evidence_holds_where_the_fastest_response_bounds_the_non_decision_time():
    times = pm.draw(Wiener.dist(1, 1.2, 0.5, 0.3, shape=30), random_seed=2, mode=MODE)
    with pm.Model() as model:
        Wiener("rt", v=1, a=1.2, t0=pm.Uniform("t0", 0, 1), observed=times)
    grid = np.linspace(0, abs(times).min(), 400)
    heights = [np.exp(log_density(times, 1, 1.2, 0.5, x, 0).sum()) for x in grid]
    found = pmt.evidence(model, **QUIET)
    assert abs(found.log_evidence - np.log(np.trapezoid(heights, grid))) < 4 * found.se
