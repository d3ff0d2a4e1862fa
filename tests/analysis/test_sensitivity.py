import numpy as np
import pandas as pd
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


def pairs(rows):
    """A level of each subject's own, beside the effect."""
    with pm.Model() as model:
        mean = pm.Normal("level") + pm.Normal("d") * rows["x"].to_numpy()
        pm.Normal("y", mean, 0.4, observed=rows["y"].to_numpy())
    return model


def paired(subjects):
    rng = np.random.default_rng(0)
    x = np.tile([0.0, 1, 0, 1], (subjects, 1))
    y = rng.normal(rng.normal(size=(subjects, 1)) + 0.6 * x, 0.4)
    return pd.DataFrame({"site": np.repeat(range(subjects), 4), "x": x.ravel(), "y": y.ravel()})


def paired_evidence(rows, width, is_shared):
    same, x = np.equal.outer(*[rows["site"].to_numpy()] * 2), rows["x"].to_numpy()
    cov = 0.16 * np.eye(len(x)) + same + width**2 * np.outer(x, x) * (same | is_shared)
    return stats.multivariate_normal.logpdf(rows["y"], cov=cov)


@pytest.mark.parametrize(("subjects", "is_shared"), [(120, False), (12, True)])
def test_many_units_need_two_fits(subjects, is_shared):
    rows, widths = paired(subjects), np.geomspace(0.03, 5, 30)
    pooling = pmt.Shared("d") if is_shared else "independent"
    many = pmt.Study("s", pairs, rows, by="site", pooling=pooling)
    found = pmt.sensitivity([normal, NULL], many, {"width": widths}, **QUIET)
    null = paired_evidence(rows, 0, is_shared)
    assert_right(found, [paired_evidence(rows, x, is_shared) - null for x in widths])
    assert found.table["refitted"].sum() <= 2


def test_a_mode_that_only_narrow_priors_raise_is_not_missed():
    def build(rows):
        with pm.Model() as model:
            d, side = pm.Normal("d"), pm.Normal("side", 0, 4)
            main = pm.logp(pm.Normal.dist([2, 3], 0.3), pm.math.stack([d, side])).sum()
            other = pm.logp(pm.Normal.dist([0, -5], 0.3), pm.math.stack([d, side])).sum()
            pm.Potential("fit", pm.math.logaddexp(main, other - 12) * rows["one"].item())
        return model

    def evidence(width):
        main, other = (
            stats.norm.logpdf(x, 0, np.hypot([width, 4], 0.3)).sum() for x in ([2, 3], [0, -5])
        )
        return 3 * np.logaddexp(main, other - 12)

    rows, widths = pd.DataFrame({"site": range(3), "one": 1.0}), np.geomspace(0.1, 3, 10)
    three = pmt.Study("s", build, rows, by="site", pooling="independent", potentials="likelihood")
    found = pmt.sensitivity([normal, NULL], three, {"width": widths}, **QUIET)
    assert_right(found, [evidence(x) - evidence(0) for x in widths])


def test_fresh_draws_stay_within_the_support_of_the_anchor():
    def box(start):
        return pmt.Theory("box", {"d": pm.Uniform.dist(start, 1)})

    starts = np.array([-1.003, -1.002, -1.001, -1])
    rows = sites(3).assign(y=-1.0, se=[0.3, 0.3, 0.01])
    mass = [stats.norm.logsf(x, -1, rows["se"]).sum() - 3 * np.log(1 - x) for x in starts]
    found = pmt.sensitivity([box, normal(1)], study(rows), {"start": starts}, **QUIET)
    assert_right(found, mass - each(rows).sum())
