"""The linear model's evidence, against the rows' covariance and against the general engine."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_theories as pmt
from pymc_theories import paradigms
from tests.comparison.normal import QUIET
from tests.paradigms.dense_linear import design, log_factor

SLEEP = pd.DataFrame(
    {
        "y": np.r_[
            [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
            [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
        ],
        "drug": np.repeat(["first", "second"], 10),
        "ID": np.tile(range(10), 2),
    }
)
"""Student's (1908) extra hours of sleep."""


def fit(formula, data, theories=None, **scales):
    linear = paradigms.Linear(formula, **scales)
    return pmt.compare(theories or linear.theories(), pmt.Study("s", linear, data), **QUIET)


def over_null(result):
    return result.table["log_evidence"] - result.table["log_evidence"]["null"]


@pytest.mark.parametrize(
    ("formula", "random"),
    [
        ("y ~ a * b", []),
        ("y ~ x + z", []),
        ("y ~ b * x + a", []),
        ("y ~ a + x + (1 | ID)", ["1|ID"]),
        ("y ~ a + (b | ID)", ["1|ID", "b|ID"]),
        ("y ~ x + (1 | ID) + (1 | a)", ["1|ID", "1|a"]),
    ],
)
def test_unbalanced_designs_match_the_covariance_of_the_rows(formula, random):
    data = design(len(formula), kept=0.85)
    null = log_factor(data, random)
    for name, value in over_null(fit(formula, data)).drop("null").items():
        assert value == pytest.approx(log_factor(data, name.split(" + ") + random) - null, abs=0.02)


def test_the_scales_can_be_set():
    data, scales = design(0), {"fixed_scale": 0.2, "random_scale": 2.0, "covariate_scale": 1.0}
    expected = [log_factor(data, [*x, "1|ID"], scales=(0.2, 2, 1)) for x in (["a", "x"], [])]
    found = over_null(fit("y ~ a + x + (1 | ID)", data, **scales))["a + x"]
    assert found == pytest.approx(expected[0] - expected[1], abs=0.02)
    own = over_null(fit("y ~ a", data, scales={"a": 0.2}))["a"]
    assert own == pytest.approx(log_factor(data, ["a"], scales=(0.2, 1, 1)), abs=2e-3)


def test_two_groups_give_the_default_t_test():
    t = stats.ttest_ind(*SLEEP["y"].to_numpy().reshape(2, 10)).statistic
    marginal = integrate.quad(
        lambda d: stats.nct.pdf(t, 18, d * 5**0.5) * stats.cauchy.pdf(d, 0, 2**-0.5), -9, 9
    )[0]
    expected = np.log(marginal / stats.t.pdf(t, 18))
    assert over_null(fit("y ~ drug", SLEEP))["drug"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_names_order_and_units_change_nothing(seed):
    data = design(seed, kept=0.8)
    other = data.sample(frac=1, random_state=seed).replace({"lo": "zero", "left": " Sinister"})
    other = other.assign(y=1e6 - 1e-3 * other["y"], x=5 - 9 * other["x"], ID=-other["ID"])
    a, b = fit("y ~ a * b + x + (1 | ID)", data), fit("y ~ (1 | ID) + x + b * a", other)
    gap = np.sort(over_null(a)) - np.sort(over_null(b))
    assert abs(gap).max() < 8 * max(a.table["se"].max(), b.table["se"].max())


def test_a_variance_that_two_groupings_could_carry_keeps_both_arms():
    rng, rooms = np.random.default_rng(1), np.arange(12).repeat(3)
    data = pd.DataFrame({"ID": rooms, "site": rooms.clip(max=10)})
    data["y"] = rng.normal(size=36) + 30 * rng.normal(size=11)[data["site"]]
    both, none = (
        fit(x, data).table["log_evidence"]["null"] for x in ("y ~ (1|ID) + (1|site)", "y ~ 1")
    )
    basis = np.linalg.svd(np.ones((1, 36)))[2][1:]
    y, x = basis @ data["y"], np.arange(-6, 16, 0.5)
    a, b = (basis @ np.equal.outer(*[data[k].to_numpy()] * 2) @ basis.T for k in ("ID", "site"))
    covariances = (
        np.eye(35) + np.multiply.outer(np.exp(x), a)[:, None] + np.multiply.outer(np.exp(x), b)
    )
    squares = np.linalg.solve(covariances, y) @ y / (y @ y)
    prior = stats.invgamma.logpdf(np.exp(x), 0.5, scale=0.5) + x + np.log(0.5)
    logs = prior + prior[:, None] - (np.linalg.slogdet(covariances)[1] + 35 * np.log(squares)) / 2
    assert both - none == pytest.approx(special.logsumexp(logs), abs=0.06)


@pytest.mark.parametrize(
    ("formula", "absent", "g", "scale"),
    [
        ("y ~ a + (1 | ID)", {}, "g_a", 0.5),
        ("y ~ x * z", {"x": pmt.Absent()}, "g_covariates", 8**-0.5),
    ],
)
def test_the_pymc_model_has_the_same_evidence_and_accuracy(formula, absent, g, scale):
    restated = absent | {g: pm.InverseGamma.dist(0.5, scale**2 / 2)}
    result = fit(formula, design(2), [pmt.Theory("quick", absent), pmt.Theory("graph", restated)])
    quick, graph = (result.table.loc[name] for name in ("quick", "graph"))
    assert abs(quick["log_evidence"] - graph["log_evidence"]) < 4 * np.hypot(
        quick["se"], graph["se"]
    )
    error = np.hypot(quick["accuracy_se"], graph["accuracy_se"])
    assert abs(quick["accuracy"] - graph["accuracy"]) < 4 * error


def test_matched_inclusion_compares_each_term_with_its_own_twins():
    result = fit("y ~ a * b", design(3))
    factors, table = np.exp(over_null(result)), result.inclusion(matched=True)
    expected = {
        "a": (factors["a"] + factors["a + b"]) / (1 + factors["b"]),
        "b": (factors["b"] + factors["a + b"]) / (1 + factors["a"]),
        "a:b": factors["a + b + a:b"] / factors["a + b"],
    }
    assert np.exp(table["log_bf"]).to_dict() == pytest.approx(expected)
    sides = [grade.rpartition(", ")[2] for grade in table["strength"]]
    assert sides == ["for" if x > 1 else "against" for x in expected.values()]


def test_estimates_with_wide_priors_are_those_of_least_squares():
    data, wide = design(4, repeats=2, kept=0.9), {"fixed_scale": 300, "covariate_scale": 300}
    linear, full = paradigms.Linear("y ~ b * x", **wide), [pmt.Theory("full")]
    result = fit("y ~ b * x", data, full, **wide)
    sign, x = np.where(data["b"] == "left", 1, -1), data["x"] - data["x"].mean()
    expected = np.linalg.lstsq(np.c_[sign**0, sign, x, sign * x], data["y"])[0]
    rows = [("Intercept", ""), ("b", "left"), ("x", ""), ("b:x", "left")]
    found = linear.estimates(result, data).loc[rows]
    assert (abs(found["mean"] - expected) < 4 * found["se"]).all()
    cells = linear.cell_means(result, data)
    assert (abs(cells["mean"] - expected[0] - [expected[1], -expected[1]]) < 4 * cells["se"]).all()


def test_pairwise_tests_are_paired_within_subjects_and_corrected_for_their_number():
    paired = paradigms.Linear("y ~ drug + (1 | ID)").pairwise(SLEEP, "drug", random_seed=1)
    assert np.exp(paired["log_bf"].item()) == pytest.approx(17.25888, rel=0.01)  # BayesFactor's
    three = paradigms.Linear("y ~ a").pairwise(design(0), "a", random_seed=1)
    assert three["prior_odds"].tolist() == pytest.approx([0.587] * 3, abs=1e-3)  # JASP's


@pytest.mark.parametrize(
    ("formula", "lacking"),
    [
        ("y ~ a * b + (1 | ID)", "(a + b | ID)"),
        ("y ~ x + (1 | ID)", "(x | ID)"),
        ("y ~ a * b + (a + b | ID)", None),
    ],
)
def test_the_verdict_names_missing_slopes(formula, lacking):
    verdict = fit(formula, design(0)).verdict
    assert lacking in verdict if lacking else "slopes" not in verdict


def test_the_average_over_many_models_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("pymc_theories.comparison.record.MOST_DEFERRED", 1)
    data, linear = design(5), paradigms.Linear("y ~ x + z")
    result = fit("y ~ x + z", data)
    tree = result.idata()
    share = (tree.posterior["z"] != 0).mean().item()
    assert share == pytest.approx(result.inclusion()["probability"]["z"], abs=0.002)
    draw = tree.posterior.isel(chain=1, draw=7)
    effects = sum(draw[k].item() * stats.zscore(data[k]) for k in "xz")
    expected = stats.norm.logpdf(
        data["y"], draw["Intercept"].item() + draw["sigma"].item() * effects, draw["sigma"].item()
    )
    assert np.allclose(tree.log_likelihood["y"][1, 7], expected)
    result.save(tmp_path / "r.nc")
    loaded = pmt.load(tmp_path / "r.nc")
    assert linear.estimates(loaded, data).equals(linear.estimates(result, data))
    with pytest.raises(ValueError, match="most probable sub-models"):
        loaded.idata(result.table.index[-1])


def test_fixed_factors_are_not_taken_for_random_effects():
    data = design(6)
    table = fit("y ~ a", data).criteria().table
    squares = (data["y"] - data.groupby("a")["y"].transform("mean")).pow(2).mean()
    assert table["aic"]["a"] == pytest.approx(
        len(data) * (np.log(2 * np.pi * squares) + 1) + 8, abs=1e-3
    )


def test_planning_has_the_power_of_the_noncentral_t():
    linear, effect = paradigms.Linear("y ~ drug"), {"drug": {"drug": [0.5, -0.5]}}
    study = pmt.Study("s", linear, SLEEP)
    found = pmt.sample_size(
        linear.theories(), study, [20], design_prior=effect, threshold=3, simulations=400, **QUIET
    ).table.loc[("drug", 20)]
    ts, d = np.linspace(2, 3.5, 151), np.linspace(-9, 9, 721)[:, None]
    marginal = np.trapezoid(
        stats.nct.pdf(ts, 18, d * 5**0.5) * stats.cauchy.pdf(d, 0, 2**-0.5), d, axis=0
    )
    least = np.interp(3, marginal / stats.t.pdf(ts, 18), ts)
    assert abs(found["strong"] - stats.nct.sf(least, 18, 5**0.5)) < 3 * found["strong_se"]


def test_simulation_adds_effects_in_units_of_the_noise():
    data = design(0, repeats=200).drop(columns="y")
    values = {"Intercept": 5, "sigma": 2, "b": [0.5, -0.5]}
    groups = paradigms.Linear("y ~ b").simulate(data, values, 0).groupby("b")["y"]
    assert groups.mean().tolist() == pytest.approx([6, 4], abs=0.1)
    assert groups.std().tolist() == pytest.approx([2, 2], abs=0.1)


def test_an_untidy_table_gives_the_clean_result():
    data = design(7).reset_index(drop=True)
    untidy = data.reindex(range(-2, len(data))).rename(columns={"y": "Y "})
    untidy.loc[::3, "b"] = untidy["b"].str.title()
    untidy.loc[3, "a"] = f" {data['a'][3].upper()}"
    assert np.allclose(over_null(fit("y ~ a * b", untidy)), over_null(fit("y ~ a * b", data)))


def test_pairwise_tests_are_not_confounded_by_another_factor():
    data = design(8, subjects=20, repeats=4).query("repeat == 0 or (a == 'lo') == (b == 'left')")
    data["y"] = np.random.default_rng(0).normal(size=len(data)) + 3 * (data["b"] == "left")
    cells = data.groupby(["a", "b"])["y"].mean().groupby("a").mean()
    for formula in ("y ~ a * b", "y ~ a * b + (a + b | ID)"):
        row = paradigms.Linear(formula).pairwise(data, "a", random_seed=1).loc["lo", "mid"]
        assert row["difference"] == pytest.approx(cells["lo"] - cells["mid"])
        assert row["log_bf"] < 0
    with pytest.raises(ValueError, match="by= which grouping"):
        paradigms.Linear("y ~ a + (1 | repeat) + (1 | ID)").pairwise(data, "a")


def test_theories_speak_of_the_levels_slopes_and_not_of_their_contrasts():
    data = design(9)
    data["y"] += 9 * data["x"] * data["a"].map({"lo": 1, "mid": 0, "up": -1})
    order = pmt.Theory("order", where="a:x_by_level[lo] > a:x_by_level[up]")
    table = fit("y ~ a * x", data, [order, pmt.Theory("free")]).table
    assert table["log_bf"]["free"] == pytest.approx(-np.log(2), abs=0.08)
    with pytest.raises(ValueError, match="holds contrasts"):
        fit("y ~ a * x", data, [pmt.Theory("down", {"a:x": pmt.Decreasing()})])


def test_an_equality_that_leaves_no_effect_counts_as_absent():
    equal = pmt.Theory("equal", where="a[lo] = a[mid] = a[up]")
    above = pmt.Theory("above", where="a[up] > a[lo]")
    result = fit("y ~ a", design(1), [*paradigms.Linear("y ~ a").theories(), equal, above])
    assert result.inclusion()["prior"]["a"] == pytest.approx(0.5)
    assert result.inclusion(matched=True)["log_bf"]["a"] == pytest.approx(over_null(result)["a"])


def test_a_nearly_perfect_fit_has_its_rounding_in_its_error():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    result = fit("y ~ x", pd.DataFrame({"x": x, "y": x + 1e-5 * noise}))
    left = 1e-10 * np.polyfit(x, noise, 1, full=True)[1].item() / np.var(x + 1e-5 * noise) / 500
    g = np.exp(np.arange(0, 45, 0.1))
    logs = 249 * np.log1p(500 * g) - 249.5 * np.log1p(500 * g * left) + np.log(0.1 * g)
    expected = special.logsumexp(logs + stats.invgamma.logpdf(g, 0.5, scale=1 / 16))
    assert abs(over_null(result)["x"] - expected) < 3 * result.table["se"]["x"] < 0.05


def test_a_call_may_hold_numbers_and_estimates_need_the_fitted_table():
    data, linear = design(0), paradigms.Linear("y ~ I(x ** 2)")
    result = fit(linear.formula, data)
    expected = log_factor(data.assign(x=data["x"] ** 2), ["x"])
    assert over_null(result).drop("null").item() == pytest.approx(expected, abs=2e-3)
    with pytest.raises(ValueError, match="another table"):
        linear.estimates(result, data.query("x > 0"))
    with pytest.raises(ValueError, match="sum to zero"):
        paradigms.Linear("y ~ b").simulate(data, {"Intercept": 0, "sigma": 1, "b": [0, 1]})


DATA = design(0).reset_index(drop=True)


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        (
            "y ~ a * b",
            DATA.query("a != 'lo' or b != 'left'"),
            "empty cell.*a = 'lo' and b = 'left'",
        ),
        ("y ~ x", DATA.assign(x=2.0), "'x' is 2 in every row"),
        ("y ~ x + z", DATA.assign(z=1 - 3 * DATA["x"]), "'z' is collinear with 'x'"),
        ("y ~ b", DATA.query("b == 'left'"), "'b' has only the level 'left'"),
        ("y ~ x", DATA.astype({"x": str}), "'x' holds numbers that were read as text"),
        ("y ~ a + ID", DATA, "'ID' seems to number the subjects"),
        ("y ~ x", DATA.assign(x=DATA["x"].mask(DATA.index == 4)), "'x' has no value in row 4"),
        ("y ~ x", DATA.assign(x=pd.date_range("2020", periods=36)), "'x' holds dates"),
        ("y ~ x", DATA.assign(y=DATA["x"] * 2), "predict 'y' exactly"),
        ("y ~ a + a:b", DATA, "'a:b' without 'b'"),
        ("y ~ a + (0 + a | ID)", DATA, r"'a\|ID' without '1\|ID'"),
        ("y ~ a + b) + (1 | ID)", DATA, "cannot be read to its end"),
        ("y ~ x + offset(z)", DATA, "offset from the response"),
        ("y ~ a + (1 | np.sign(ID))", DATA, "cannot be a grouping"),
        ("y ~ a", DATA.replace({"lo": "AA", "mid": "Aa"}), "'AA', 'Aa', which may be one level"),
        ("y ~ (1 | ID)", DATA.assign(ID=[f"1.{i % 12}" for i in range(36)]), "'1.1', '1.10'"),
        ("y ~ 0 + a", DATA, "no intercept"),
        ("y ~ (b | ID)", DATA.assign(b=DATA["ID"] > 2), "'b' does not vary within 'ID'"),
    ],
)
def test_bad_input_names_the_column_and_the_cause(formula, data, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, data)
