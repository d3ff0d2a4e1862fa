"""A prior stated as an interval, against SciPy's distributions and quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit, logit

import pymc_theories as pmt
from pymc_theories.comparison import fingerprints

QUIET = {"random_seed": 1, "progressbar": False}
BET = pmt.Likely(0.2, 0.5)
THEORY, NULL = pmt.Theory("bet", {"d": BET}), pmt.Theory("point", {"d": pmt.Exactly(0.1)})
Z = stats.norm.ppf(0.95)
MEAN, SD = 0.35, 0.15 / Z
SCALES = {
    "real": (lambda: pm.Cauchy("d", 0, 1), lambda x: x, lambda z: z),
    "positive": (lambda: pm.HalfNormal("d"), np.log, np.exp),
    "unit": (lambda: pm.Beta("d", 2, 2), logit, expit),
    "interval": (lambda: pm.Uniform("d", -1, 1), np.arctanh, np.tanh),
    "above": (lambda: pm.Pareto("d", 1, 0.1), lambda x: np.log(x - 0.1), lambda z: 0.1 + np.exp(z)),
    "below": (
        lambda: pm.TruncatedNormal("d", 0, 1, upper=1),
        lambda x: -np.log(1 - x),
        lambda z: 1 - np.exp(-z),
    ),
}


def model(prior=SCALES["real"][0], y=0.45):
    with pm.Model() as built:
        pm.Normal("y", prior(), 0.1, observed=y)
    return built


def exact(scale, *ys):
    _, forward, back = SCALES[scale]
    low, high = forward(0.2), forward(0.5)

    def joint(z):
        d = back((low + high) / 2 + z * (high - low) / (2 * Z))
        return stats.norm.pdf(z) * stats.norm.pdf(ys, d, 0.1).prod()

    return np.log(quad(joint, -8, 8, points=[-1, 0, 1])[0])


def check(found, se, expected):
    assert abs(found - expected) < 4 * se + 1e-3


@pytest.mark.parametrize("scale", SCALES)
def test_the_mass_and_the_evidence_on_each_scale(scale):
    applied = THEORY.apply(model(SCALES[scale][0]))
    below = pm.logcdf(applied["d"], np.array([0.2, 0.5])) if scale != "unit" else None
    if below is not None:
        assert_allclose(np.exp(below.eval(mode="FAST_COMPILE")), [0.05, 0.95], rtol=1e-6)
    result = pmt.evidence(applied, random_seed=1)
    check(result.log_evidence, result.se, exact(scale, 0.45))


@pytest.mark.parametrize(
    ("scale", "text"),
    [
        ("real", f"Normal(0.35, {SD:.7g})"),
        ("unit", f"LogitNormal({-np.log(2):.7g}, {np.log(2) / Z:.7g})"),
        ("interval", f"-1 + 2 * LogitNormal({np.log(4.5) / 2:.7g}, {np.log(2) / 2 / Z:.7g})"),
        ("above", f"0.1 + LogNormal({np.log(0.2):.7g}, {np.log(2) / Z:.7g})"),
        ("below", f"1 - LogNormal({np.log(0.4) / 2:.7g}, {np.log(1.6) / 2 / Z:.7g})"),
    ],
)
def test_the_notation(scale, text):
    assert BET.notation("d", model(SCALES[scale][0])) == text


def test_it_prints_as_stated_and_every_setting_counts():
    assert repr(THEORY) == "Theory 'bet'\n  d: Likely(0.2, 0.5, probability=0.9)"
    bets = [BET, pmt.Likely(0.2, 0.5, 0.9), pmt.Likely(0.2, 0.5, 0.8), pmt.Likely(0.2, 0.500000001)]
    assert len({fingerprints.of_theory(pmt.Theory("t", {"d": x})) for x in bets}) == 3


def test_vectors_and_elements():
    built = model(lambda: pm.Uniform("d", [-1, 0, 0], [1, 1, 5]), np.full(3, 0.45))
    whole = pmt.Likely([0.2, 0.2, 1], [0.5, 0.5, 2])
    for stated in (
        {"d": whole, "d[2]": pmt.Absent()},
        {"d": pmt.Absent(), "d[0]": BET, "d[1]": BET},
    ):
        result = pmt.evidence(pmt.Theory("t", stated).apply(built), random_seed=1)
        expected = exact("interval", 0.45) + exact("unit", 0.45) + stats.norm.logpdf(0.45, 0, 0.1)
        check(result.log_evidence, result.se, expected)


@pytest.mark.slow
def test_a_shared_effect():
    units = {"a": 0.3, "b": 0.45}
    study = pmt.Study(
        "s", lambda y: model(SCALES["interval"][0], y), units, pooling=pmt.Shared("d")
    )
    row = pmt.compare([THEORY], study, **QUIET).table.iloc[0]
    check(row["log_evidence"], row["se"], exact("interval", 0.3, 0.45))


@pytest.mark.parametrize("in_theory", [True, False])
def test_a_varying_effect_and_its_spread(in_theory):
    y = np.array([0.1, 0.45, 0.7])
    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(1) if in_theory else BET)
    study = pmt.Study("s", lambda y: model(y=y), dict(enumerate(y)), pooling=pooling)
    theory = pmt.Theory("t", {"d": BET} | ({"d_sd": BET} if in_theory else {}))

    def joint(sd):
        likelihood = stats.multivariate_normal.pdf(
            y, [MEAN] * 3, SD**2 + (sd**2 + 0.01) * np.eye(3)
        )
        return likelihood * stats.lognorm.pdf(sd, np.log(2.5) / 2 / Z, scale=np.sqrt(0.1))

    row = pmt.compare([theory], study, **QUIET).table.iloc[0]
    check(row["log_evidence"], row["se"], np.log(quad(joint, 0, 3)[0]))


@pytest.mark.parametrize(
    ("prior", "bet", "message"),
    [
        (lambda: pm.HalfNormal("d"), pmt.Likely(0, 1), "the edge of the support .* from 0 to inf"),
        (lambda: pm.Beta("d", 1, 1), pmt.Likely(0.5, 2), "beyond the support of the prior of 'd'"),
        (lambda: pm.Poisson("d", 3), pmt.Likely(1, 4), "'d' is discrete.*In place of Likely"),
        (lambda: pm.VonMises("d", 0, 1), BET, "circular"),
        (lambda: pm.Dirichlet("d", np.ones(3))[0], BET, "tied by a constraint"),
        (lambda: pm.Uniform("d", 0, pm.HalfNormal("top")), BET, "depend on other variables"),
        (lambda: pm.Normal("d"), pmt.Likely([0, 1], 2), r"has shape \(\)"),
    ],
)
def test_an_effect_that_cannot_take_it(prior, bet, message):
    with pytest.raises(ValueError, match=message):
        pmt.Theory("t", {"d": bet}).apply(model(prior))


@pytest.mark.parametrize(
    "arguments",
    [(1, 0), (1, 1), (0, np.inf), (None, 1), ("0", 1), (0, 1, 90), (0, 1, 1), ([0, 0], [1, 1, 1])],
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match="Likely"):
        pmt.Likely(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["real", "interval"])
def test_every_analysis_takes_it(scale, tmp_path):
    study = pmt.Study("s", model(SCALES[scale][0]))
    gap = exact(scale, 0.45) - stats.norm.logpdf(0.45, 0.1, 0.1)
    result = pmt.compare([THEORY, NULL], study, **QUIET)
    claim = exact(scale, 0.45) - stats.norm.logpdf(0.45, 0, 0.1)
    check(result.claims().loc["bet", "d"], result.claims("se").loc["bet", "d"], claim)
    assert pmt.plot_priors(result).data["effect"].values.tolist() == ["d"]
    reduced = pmt.reduce([THEORY, NULL], study, **QUIET).table
    check(reduced["log_bf"]["bet"] - reduced["log_bf"]["point"], np.hypot(*reduced["se"]), gap)
    curve = pmt.sensitivity(
        [lambda top: pmt.Theory("bet", {"d": pmt.Likely(0.2, top)}), NULL],
        study,
        {"top": [0.3, 0.5, 0.9]},
        **QUIET,
    ).table.iloc[1]
    check(curve["log_bf"], curve["se"], gap)
    design = {"bet": {"d": pmt.Likely(0.7, 0.8)}}
    recovery = pmt.recover([THEORY, NULL], study, 400, design_prior=design, **QUIET)
    truths = recovery.estimates.query("theory == 'bet'")["true"]
    assert_allclose(truths.quantile([0.05, 0.95]), [0.7, 0.8], atol=0.015)

    texts = [pmt.Theory("text", {"d": BET}, where="d > 0.3"), THEORY, NULL]
    pmt.Ledger(tmp_path / "book").register(texts)
    again = pmt.Ledger(tmp_path / "book")
    again.add(study, texts[1:], **QUIET)
    assert again.comparison().predictions["prediction"]["text", "d"] == repr(BET)


@pytest.mark.slow
def test_a_bambi_slope():
    bmb = pytest.importorskip("bambi")
    rows = pd.DataFrame({"x": [-1.0, 0.5, 2.0], "y": [-0.2, 0.3, 0.6]})
    built = bmb.Model("y ~ 0 + x", rows, priors={"sigma": 0.5})
    result = pmt.evidence(pmt.Theory("t", {"x": BET}).apply(built), random_seed=1)
    covariance = SD**2 * np.outer(rows["x"], rows["x"]) + 0.25 * np.eye(3)
    expected = stats.multivariate_normal.logpdf(rows["y"], MEAN * rows["x"], covariance)
    check(result.log_evidence, result.se, expected)
    assert BET.notation("x", built).startswith("Normal(0.35, ")
