"""An order of a Bambi factor's levels includes its reference level."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import QUIET

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"g": list("abc") * 4, "h": list("uuvv") * 3, "x": RNG.normal(size=12)})
ROWS["y"] = RNG.normal(ROWS["g"].map({"a": 0.5, "b": 0, "c": 0.6}))
ROWS = ROWS.astype({"g": "category", "h": "category"})


def built(formula, **options):
    priors = dict.fromkeys(
        ["common", *["Intercept"] * ("0 +" not in formula)], bmb.Prior("Normal", mu=0, sigma=1)
    )
    model = bmb.Model(formula, ROWS, priors=priors | {"sigma": 1.0}, **options)
    model.build()
    return model.backend.model


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("formula", "factor", "centred"),
    [("y ~ g", "g", True), ("y ~ g", "g", False), ("y ~ h", "h", True), ("y ~ 0 + g", "g", False)],
)
def test_the_order_is_that_of_all_the_levels(formula, factor, centred, sign):
    design = pd.get_dummies(ROWS[factor]).to_numpy(float)
    draws = np.random.default_rng(1).normal(size=(400_000, design.shape[1]))
    levels = draws if "0 +" in formula else np.c_[np.zeros(len(draws)), draws[:, 1:]]
    means = levels @ (design - centred * design.mean(0)).T + draws[:, :1] * (levels is not draws)
    kept = means[(sign * np.diff(levels) > 0).all(1)]
    truth = special.logsumexp(stats.norm.logpdf(ROWS["y"].to_numpy(), kept).sum(1), b=1 / len(kept))
    theory = pmt.Theory("t", {factor: pmt.Increasing() if sign > 0 else pmt.Decreasing()})
    model = built(formula, center_predictors=centred)
    found = pmt.compare(theory, pmt.Study("s", model), **QUIET).table.iloc[0]
    assert found["log_evidence"] == pytest.approx(truth, abs=4 * np.hypot(found["se"], 0.015))


def test_a_prediction_on_the_first_coefficient_keeps_the_order():
    theory = pmt.Theory("t", {"g": pmt.Increasing(), "g[b]": pmt.Between(-1, 0.5)})
    b, c = pmt.simulate(theory.apply(built("y ~ g")), 200, random_seed=1).prior["g"].T
    assert ((b > 0) & (b < 0.5) & (b < c)).all()


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("y ~ C(g, Sum)", "C(g, Sum)"),
        ("y ~ T(g, 'b')", "T(g, 'b')"),
        ("y ~ C(g, Treatment('c'))", "C(g, Treatment('c'))"),
        ("y ~ g * x", "g:x"),
        ("y ~ g * h", "g:h"),
    ],
)
def test_a_coding_that_hides_the_order_is_refused(formula, term):
    with pytest.raises(ValueError, match=r"0 \+ factor"):
        pmt.Theory("t", {term: pmt.Increasing()}).apply(built(formula))


@pytest.mark.parametrize(
    ("formula", "term"), [("y ~ g:x", "g:x"), ("y ~ poly(x, 2)", "poly(x, 2)")]
)
def test_coefficients_without_a_reference_level_keep_their_signs_free(formula, term):
    model = pmt.Theory("t", {term: pmt.Increasing()}).apply(built(formula))
    assert (pmt.simulate(model, 200, random_seed=1).prior[term] < 0).any()
