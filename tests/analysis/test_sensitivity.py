import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pymc_theories as pmt
from tests.comparison.normal import NULL, QUIET, each, joint, mean_model, sites, study

ROWS = sites(5, mean=0.3)
ONE = pmt.Study("one", mean_model, ROWS)


def normal(width, location=0.0):
    return pmt.Theory("effect", {"d": pm.Normal.dist(location, width)})


def assert_right(found, truth):
    assert (found.table["se"] <= 0.1).all()
    assert (abs(found.table["log_bf"] - truth) < 4 * found.table["se"] + 1e-3).all()


@pytest.mark.parametrize("pooling", ["independent", pmt.Shared("d")])
def test_a_curve_over_the_width_shows_lindleys_paradox(pooling):
    def log_bf(width):
        return (
            each(ROWS, width).sum() if pooling == "independent" else joint(ROWS, width)
        ) - joint(ROWS, 0)

    widths = np.geomspace(0.02, 1000, 50)
    found = pmt.sensitivity([normal, NULL], study(ROWS, pooling), {"width": widths}, **QUIET)
    assert_right(found, list(map(log_bf, widths)))
    assert found.table["refitted"].sum() <= 5
    assert found.flips["width"].item() == pytest.approx(
        optimize.brentq(log_bf, 0.5, 1000), rel=0.03
    )
    assert "Lindley" in found.verdict


def test_a_surface_reaches_priors_far_from_the_posterior():
    found = pmt.sensitivity(
        [NULL, normal], ONE, {"width": [0.02, 0.2, 2], "location": [-3, 0, 0.4, 3]}, **QUIET
    )
    assert_right(
        found,
        [joint(ROWS, 0) - joint(ROWS.assign(y=ROWS["y"] - m), s) for s, m in found.table.index],
    )


def test_a_support_that_moves_is_not_reweighted_blindly():
    def box(start):
        return pmt.Theory("box", {"d": pm.Uniform.dist(start, start + 0.5)})

    starts = np.linspace(-0.3, 0.6, 7)
    precision = (ROWS["se"] ** -2).sum()
    likelihood = stats.norm((ROWS["y"] / ROWS["se"] ** 2).sum() / precision, precision**-0.5)
    truth = np.log(
        (likelihood.cdf(starts + 0.5) - likelihood.cdf(starts)) / 0.5
    ) - likelihood.logpdf(0)
    assert_right(pmt.sensitivity([box, NULL], ONE, {"start": starts}, **QUIET), truth)


def test_other_predictions_are_refitted():
    found = pmt.sensitivity(
        [lambda at: pmt.Theory("point", {"d": pmt.Exactly(at)}), NULL],
        ONE,
        {"at": [0.2, 2]},
        **QUIET,
    )
    assert_right(
        found, [joint(ROWS.assign(y=ROWS["y"] - at), 0) - joint(ROWS, 0) for at in (0.2, 2)]
    )
    assert found.table["refitted"].all()


def test_a_mode_that_the_anchor_hides_is_not_missed():
    def log_likelihood(d):
        return np.logaddexp(stats.norm.logpdf(d, 0, 0.3) - 88, stats.norm.logpdf(d, 12, 0.3))

    with pm.Model() as model:
        d = pm.Normal("d")
        near, far = (pm.logp(pm.Normal.dist(x, 0.3), d) for x in (0, 12))
        pm.Potential("fit", pm.math.logaddexp(near - 88, far))
    places = np.linspace(-3.5, -1.5, 9)
    found = pmt.sensitivity(
        [lambda at: normal(1, at), NULL],
        pmt.Study("s", model, potentials="likelihood"),
        {"at": places},
        **QUIET,
    )
    near, far = (stats.norm.logpdf(x, places, np.hypot(1, 0.3)) for x in (0, 12))
    assert_right(found, np.logaddexp(near - 88, far) - log_likelihood(0))


@pytest.mark.parametrize("widths", [[0.5, 5000], [0.5, 1, 5000], [0.01, 1, 100, 10_000, 1e6]])
def test_the_error_of_a_flip_covers_a_coarse_grid(widths):
    truth = optimize.brentq(lambda width: joint(ROWS, width) - joint(ROWS, 0), 0.5, 1000)
    flip = pmt.sensitivity([normal, NULL], ONE, {"width": widths}, **QUIET).flips.iloc[-1]
    assert abs(flip["width"] - truth) < 3 * flip["se"]
