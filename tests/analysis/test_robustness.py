"""Other priors and poolings, against closed forms and quadrature."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.tensor import dscalar
from scipy import integrate, special, stats

import pymc_theories as pmt
from pymc_theories.comparison import alternative_fits
from pymc_theories.paradigms import Linear

QUIET = {"random_seed": 1, "progressbar": False}
WIDTHS = {"as stated": 1.0, "priors half as wide": 0.5, "priors twice as wide": 2.0}
NULL = pmt.Theory("null", {"d": pmt.Absent()})
LABS = pd.DataFrame(
    {
        "lab": range(6),
        "estimate": [0.2508, 0.2275, 0.3186, 0.2832, 0.1464, 0.1510],
        "error": [0.2071, 0.1931, 0.1423, 0.1421, 0.1416, 0.1221],
    }
)
"""The power poses of Gronau et al. (2017)."""


def estimates(rows, prior=lambda: pm.Normal("d", 0, 1)):
    with pm.Model() as model:
        pm.Normal("y", prior(), rows["error"].to_numpy(), observed=rows["estimate"].to_numpy())
    return model


def cauchy_estimates(rows):
    return estimates(rows, lambda: pm.Cauchy("d", 0, 0.707))


def over_null(rows, common=0.0, own=0.0):
    """The log Bayes factor over no effect, of normal effects that are common or each row's own."""
    noise = np.diag(rows["error"] ** 2)
    covariance = noise + common**2 + own**2 * np.eye(len(rows))
    first, second = (stats.multivariate_normal(cov=x) for x in (covariance, noise))
    return first.logpdf(rows["estimate"]) - second.logpdf(rows["estimate"])


def by_quadrature(rows, density, lower=-3, upper=3):
    def ratio(d):
        y, error = rows["estimate"].to_numpy(), rows["error"].to_numpy()
        return density(d) * np.exp(((2 * y * d - d**2) / (2 * error**2)).sum())

    return np.log(integrate.quad(ratio, lower, upper, points=[0.2])[0])


def check(result, expected):
    for name, value in expected.items():
        row = result.table.loc[name]
        assert row["not_checked"] == ""
        assert row["log_bf"] == pytest.approx(value, abs=4 * row["se"] + 1e-3), name


def test_the_verdict_on_power_poses_does_not_survive(tmp_path):
    study = pmt.Study("poses", cauchy_estimates, LABS, by="lab", pooling=pmt.Shared("d"))
    result = pmt.compare([pmt.Theory("works", {"d": pmt.Positive()}), NULL], study, **QUIET)
    before, found = result.table, result.robustness()
    halves = {name: stats.halfcauchy(0, 0.707 * k).pdf for name, k in WIDTHS.items()}
    check(found, {name: by_quadrature(LABS, x, 0) for name, x in halves.items()})
    apart = sum(by_quadrature(LABS[i : i + 1], halves["as stated"], 0) for i in range(6))
    check(found, {"units independent": apart})
    assert found.table.loc["units independent", "bayes_factor"] == pytest.approx(0.61, abs=0.01)
    assert "HalfNormal(0, 0.35)" in found.table.loc["units varying", "change"]
    assert found.survives is False
    assert found.verdict.startswith("The verdict does not survive")
    assert (
        "'null' leads instead if the subjects or sites of a study have unrelated" in found.verdict
    )
    pd.testing.assert_frame_equal(result.table, before)
    result.save(tmp_path / "poses.nc")
    pd.testing.assert_frame_equal(pmt.load(tmp_path / "poses.nc").robustness().table, found.table)
    assert found.plot(backend="plotly").data.sizes["row"] == 5


@pytest.mark.slow
def test_poolings_across_studies_match_closed_forms():
    parts = [LABS[:3], LABS[3:]]
    studies = [pmt.Study(name, estimates, rows) for name, rows in zip("ab", parts, strict=True)]
    result = pmt.compare([pmt.Theory("some"), NULL], studies, pooling=pmt.Shared("d"), **QUIET)
    blocks = np.kron(np.eye(2), np.ones((3, 3)))

    def varying(mean):
        def joint(sd):
            covariance = np.diag(LABS["error"] ** 2) + mean**2 + sd**2 * blocks
            chance = stats.multivariate_normal(cov=covariance).pdf(LABS["estimate"])
            return chance * stats.halfnorm(0, 0.34).pdf(sd)

        return np.log(integrate.quad(joint, 0, 3)[0])

    expected = {name: over_null(LABS, k) for name, k in WIDTHS.items()}
    expected["studies independent"] = sum(over_null(rows, 1) for rows in parts)
    expected["studies varying"] = varying(1) - varying(0)
    check(result.robustness(), expected)
    assert list(result.robustness().table.index) == list(expected)


def heads(observed=32):
    with pm.Model() as model:
        pm.Binomial("heads", 40, pm.Beta("p", 2, 3), observed=observed)
    return model


def stretched(prior, k):
    """The density of a logit that is stretched about its median."""
    centre = special.logit(prior.median())

    def density(u):
        p = special.expit(centre + (u - centre) / k)
        return prior.pdf(p) * p * (1 - p) / k

    return density


LOGITS = special.logit([0.6, 0.9])


@pytest.mark.parametrize(
    ("bet", "density", "least"),
    [
        (pmt.Between(0.5, 1), lambda k: stretched(stats.beta(2, 3), k), 0),
        (
            pmt.Likely(0.6, 0.9),
            lambda k: stats.norm(LOGITS.mean(), k * np.ptp(LOGITS) / 2 / stats.norm.ppf(0.95)).pdf,
            -30,
        ),
    ],
)
def test_a_bounded_prior_is_stretched_on_the_logit_scale(bet, density, least):
    theories = [pmt.Theory("bent", {"p": bet}), pmt.Theory("fair", {"p": pmt.Exactly(0.5)})]
    found = pmt.compare(theories, heads(), **QUIET).robustness()

    def log_bf(prior):
        def joint(u):
            return prior(u) * stats.binom.pmf(32, 40, special.expit(u))

        mass = integrate.quad(prior, least, 30, points=[1])[0]
        return np.log(integrate.quad(joint, 0, 8)[0] / mass / stats.binom.pmf(32, 40, 0.5))

    check(found, {name: log_bf(density(k)) for name, k in WIDTHS.items()})
    assert found.survives is True


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (lambda: pm.StudentT.dist(3, mu=0.1, sigma=1), lambda k: stats.t(3, 0.1, k).pdf),
        (lambda: pm.HalfCauchy.dist(1), lambda k: stats.halfcauchy(0, k).pdf),
        (
            lambda: pm.Truncated.dist(pm.Cauchy.dist(0, 1), lower=0),
            lambda k: stats.halfcauchy(0, k).pdf,
        ),
    ],
)
def test_a_theorys_own_scale_is_multiplied(prior, density):
    found = pmt.compare([pmt.Theory("some", {"d": prior()}), NULL], estimates(LABS), **QUIET)
    check(found.robustness(), {x: by_quadrature(LABS, density(k), 0) for x, k in WIDTHS.items()})


def test_a_hypothesis_disputes_its_variables_and_no_others():
    y = np.array([0.9, -0.4])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0, 1, shape=2) + pm.Normal("base", 0, 1), 0.3, observed=y)
    theories = [pmt.Theory("free"), pmt.Theory("same", where="m[0] = m[1]")]

    def log_bf(k):
        free, same = (0.09 * np.eye(2) + 1 + k**2 * x for x in (np.eye(2), 0.5))
        return np.subtract(*(stats.multivariate_normal(cov=x).logpdf(y) for x in (free, same)))

    found = pmt.compare(theories, model, **QUIET).robustness()
    check(found, {name: log_bf(k) for name, k in WIDTHS.items()})
    assert found.table.loc["priors twice as wide", "change"] == "the width of m times 2"


@pytest.mark.slow
def test_a_ledger_adds_up_its_records_with_a_hedge_as_one_bet(tmp_path):
    parts, path = {"a": LABS[:3], "b": LABS[3:]}, tmp_path / "ledger.nc"
    theories = [pmt.Theory("maybe", {"d": pmt.Agnostic()}), NULL]
    for name, rows in parts.items():
        study = pmt.Study(name, estimates, rows)
        pmt.Ledger(path).add(study, theories, pooling="independent", **QUIET)
    found = pmt.load(path).comparison().robustness()
    present = {x: sum(over_null(rows, k) for rows in parts.values()) for x, k in WIDTHS.items()}
    check(found, {name: np.logaddexp(x, 0) - np.log(2) for name, x in present.items()})
    assert list(found.table.index[3:]) == ["studies shared", "studies varying"]
    assert "For 'a', 'b', the studies were fitted apart" in found.verdict
    assert found.survives is not True


def test_an_old_record_says_that_nothing_was_checked(tmp_path):
    packed = Path(__file__).parents[1] / "front" / "released" / "plain.nc.xz"
    (path := tmp_path / "old.nc").write_bytes(lzma.decompress(packed.read_bytes()))
    found = pmt.load(path).comparison().robustness()
    assert found.verdict.startswith("Nothing was checked")
    assert "stored without this check" in found.verdict
    assert found.survives is None


def test_the_bound_on_work_is_stated_and_can_be_lifted(monkeypatch):
    def compared():
        return pmt.compare([pmt.Theory("some"), NULL], estimates(LABS), **QUIET)

    full = compared().robustness()
    monkeypatch.setattr(alternative_fits, "MOST_WORK", 0.01)
    result = compared()
    assert result.robustness().survives is None
    assert "unbounded=True" in repr(result.robustness())
    assert "unbounded" not in result.robustness().verdict
    pd.testing.assert_frame_equal(result.robustness(unbounded=True).table, full.table)
    assert result.robustness().survives is True


def test_what_cannot_be_formed_is_listed_with_its_reason():
    theories = [
        pmt.Theory("near", {"p": pm.Normal.dist(0.8, 0.04)}),
        pmt.Theory("fair", {"p": pmt.Exactly(0.5)}),
    ]
    found = pmt.compare(theories, heads(), **QUIET).robustness()
    assert found.table["outcome"].tolist() == ["holds", "holds", "not checked"]
    assert "the checks that could be made" in found.verdict
    assert "would reach beyond its bounds" in found.verdict
    assert found.survives is None


@pytest.mark.slow
def test_a_prediction_on_the_spread_keeps_the_stated_pooling():
    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(0.2))
    theories = [pmt.Theory("alike", {"d_sd": pmt.Absent()}), NULL]
    study = pmt.Study("poses", estimates, LABS, by="lab", pooling=pooling)
    table = pmt.compare(theories, study, **QUIET).robustness().table
    assert "speaks of 'd_sd'" in table.loc["units shared", "not_checked"]
    assert table.loc["priors half as wide", "change"] == "the width of d, d_sd times 0.5"


def test_a_users_own_exception_is_raised():
    is_broken = []

    @wrap_py(itypes=[dscalar], otypes=[dscalar])
    def response(x):
        if is_broken:
            raise ValueError("my own fault")
        return x

    model = estimates(LABS, lambda: response(pm.Normal("d", 0, 1)))
    result = pmt.compare([pmt.Theory("some"), NULL], model, tolerance=0.1, **QUIET)
    is_broken.append(True)
    with pytest.raises(ValueError, match="my own fault"):
        result.robustness()


def test_the_builder_is_not_run_again():
    calls = []
    study = pmt.Study("once", lambda rows: calls.append(1) or estimates(rows), LABS)
    result = pmt.compare([pmt.Theory("some"), NULL], study, **QUIET)
    calls.clear()
    assert result.robustness().survives
    assert not calls


def test_a_linear_model_is_widened_as_its_own_scale_would_be():
    y = np.random.default_rng(0).normal(np.tile([0, 1], 15))
    table = pd.DataFrame({"d": [*"ab"] * 15, "y": y})

    def compared(k):
        study = pmt.Study("anova", Linear("y ~ d", fixed_scale=0.5 * k), table)
        return pmt.compare([pmt.Theory("some"), NULL], study, **QUIET)

    expected = {name: -compared(k).table.loc["null", "log_bf"] for name, k in WIDTHS.items()}
    check(compared(1).robustness(), expected)
