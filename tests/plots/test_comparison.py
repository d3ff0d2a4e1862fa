"""The marks in a comparison's plots stand at the closed-form values."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, each, sites, study
from tests.plots import cases
from tests.plots.cases import SITES
from tests.plots.drawn import assert_legible, legend, panels, title

GAINS = each(SITES) - each(SITES, 0)
COLORS = pmt.theory_colors(["effect", "null"])


def test_evidence_stands_against_the_bands(backend):
    [panel] = panels(pmt.plot_evidence(cases.plain(), backend=backend))
    assert panel.rows == ["effect", "null"]
    assert_allclose(panel.one("points", "effect"), [[0, 0]])
    assert_allclose(panel.one("points", "null"), [[-GAINS.sum(), 1]], atol=0.02)
    bar = panel.one("line", "null")[:2, 0]
    assert_allclose(np.diff(bar), 4 * cases.plain().table["log_bf_se"]["null"])
    assert_allclose(sorted(right for _, right, *_ in panel.boxes)[:4], [-5, -3, -1, 0], atol=1e-9)


def test_a_huge_gap_leaves_the_bands_visible_and_the_ticks_true(backend):
    theories = [pmt.Theory(str(x), {"d": pmt.Exactly(x)}) for x in (0, 200**0.5, 2000**0.5, 400)]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), 1, observed=0.0)
    [panel] = panels(
        pmt.plot_evidence(pmt.compare(theories, pmt.Study("s", model), **QUIET), backend=backend)
    )
    ticks = {text: x for x, text in panel.xticks.items()}
    places = [panel.one("points", theory.name)[0, 0] for theory in theories]
    assert_allclose(places, [0, ticks["−100"], ticks["−1000"], -15])
    assert panel.words == ["best", "−100.00", "−1000.00", "−80000.00"]


def test_accuracy_minus_complexity_is_the_evidence(backend):
    accuracy, complexity, evidence = (
        x.widths for x in panels(pmt.plot_complexity(cases.plain(), backend=backend))
    )
    variance = 1 / (1 + SITES["se"] ** -2)
    mean = variance * SITES["y"] / SITES["se"] ** 2
    divergence = (variance + mean**2 - 1 - np.log(variance)).sum() / 2
    assert_allclose(complexity, [divergence, 0], atol=0.15)
    assert_allclose(evidence, [0, -GAINS.sum()], atol=0.02)
    assert_allclose(accuracy - complexity, evidence, atol=1e-9)


def test_each_unit_has_a_bar_in_the_colour_it_favours(backend):
    [panel] = panels(pmt.plot_units(cases.plain(), backend=backend))
    assert_allclose([top for *_, top, _ in panel.boxes], GAINS, atol=0.02)
    assert [color for *_, color in panel.boxes] == [
        COLORS["effect" if x > 0 else "null"] for x in GAINS
    ]
    assert len({color for *_, color in panel.boxes}) == 2


def test_evidence_accumulates(backend):
    gaps, chances = panels(pmt.plot_trajectory(cases.plain(), backend=backend))
    running = np.r_[0, GAINS.cumsum()]
    assert_allclose(gaps.one("line", "null"), np.c_[range(6), -running], atol=0.02)
    assert_allclose(chances.one("line", "effect")[:, 1], special.expit(running), atol=0.01)


@pytest.mark.parametrize(("by", "places"), [("unit", [1.5, 4.5]), ("study", [1, 2])])
def test_steps_are_named_by_study(backend, by, places):
    _, lower = panels(pmt.plot_trajectory(cases.two_studies(), by, backend=backend))
    assert lower.xticks == dict(zip(places, ["pilot", "<i>main"], strict=True))


def test_observers_start_from_their_own_priors(backend):
    priors = {"sceptic": {"effect": 1, "null": 99}, "$fan$": {"effect": 3, "null": 1}}
    over_time = panels(pmt.plot_observers(cases.plain(), priors, backend=backend))
    at_ends = panels(pmt.plot_observers(cases.plain().observers(priors), backend=backend))
    for long, short, party, odds in zip(over_time, at_ends, priors, (1 / 99, 3), strict=True):
        expected = special.expit(np.log(odds) + np.r_[0, GAINS.cumsum()])
        assert long.title == short.title == party
        assert_allclose(long.one("line", "effect")[:, 1], expected, atol=0.01)
        assert_allclose(short.one("line", "effect")[:, 1], expected[[0, -1]], atol=0.01)


def test_claims_are_written_in_their_cells(backend):
    result = cases.shared()
    [panel] = panels(pmt.plot_claims(result, backend=backend))
    cells = {panel.rows[int(y)]: text.replace("−", "-").split() for _, y, text in panel.texts}
    gap = result.table["log_evidence"]["effect"] - result.table["log_evidence"]["null"]
    assert cells["hedge"] == ["no", "bet"]
    assert (cells["effect"][0], cells["null"][0]) == ("present", "absent")
    assert_allclose([float(cells["effect"][1]), float(cells["null"][1])], [gap, -gap], atol=0.05)


def test_many_effects_are_spread_over_panels():
    names = [f"attention:region {i}->region {i + 1}" for i in range(7)]
    with pm.Model() as model:
        pm.Normal("y", [pm.Normal(name) for name in names], 1, observed=np.arange(7))
    theory = pmt.Theory(cases.LONG, dict.fromkeys(names, pmt.Absent()))
    plot = pmt.plot_claims(pmt.compare([theory], pmt.Study("s", model), **QUIET))
    claims = [float(x.replace("−", "-").split()[1]) for panel in panels(plot) for x in panel.words]
    assert_allclose(claims, np.log(2) / 2 - np.arange(7) ** 2 / 4, atol=0.03)
    assert_legible(plot)


def test_frequencies_are_bars(backend):
    result = cases.plain().random_effects()
    frequency, exceedance = panels(pmt.plot_frequencies(result, backend=backend))
    assert frequency.rows == list(result.table.index)
    assert_allclose(frequency.widths, result.table["frequency"])
    assert_allclose(exceedance.widths, result.table["protected_exceedance"])


def test_a_posterior_lies_over_its_prior(backend):
    plot = pmt.plot_priors(cases.plain(), unit=0, backend=backend)
    [panel], x = panels(plot), plot.data["x"].values[0]
    y, se = SITES.loc[0, ["y", "se"]]
    prior, posterior = plot.data["density"].sel(theory="effect").values[0]
    truth = stats.norm.pdf(x, y / (1 + se**2), se / np.hypot(1, se))
    assert np.abs(posterior - truth).max() < 0.12 * truth.max()
    assert np.abs(prior - stats.norm.pdf(x)).max() < 0.07
    height = 0.4 - panel.one("line", "effect")[:, 1]
    assert_allclose(np.nan_to_num(height), 0.8 * posterior / posterior.max(), atol=1e-9)
    assert_allclose(panel.one("points", "null"), [[0, 0.6]])
    assert panel.xlabel == "d"
    assert "average of 5 units" in panels(pmt.plot_priors(cases.plain(), backend=backend))[0].xlabel


def test_a_hedge_keeps_its_probability_of_absence_on_a_stem(backend):
    result = cases.shared()
    [panel] = panels(pmt.plot_priors(result, backend=backend))
    foot, evidence = panel.rows.index("hedge") + 0.4, result.table["log_evidence"]
    absent = 0.7 * np.exp(evidence["null"] - evidence["hedge"])
    stems = [(foot - xy[1, 1]) / 0.8 for xy in panel.all("line", "hedge") if len(xy) == 3]
    assert_allclose(stems, [0.7, absent], atol=0.02)


def test_elements_and_scoped_effects_get_panels():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Normal("y", pm.Normal("gain", dims="side") + pm.Normal("shift"), 0.1, observed=[0, 2])
    theory = pmt.Theory("a", {"gain[right]": pmt.Exactly(2), ("s", "shift"): pmt.Absent()})
    result = pmt.compare([theory], pmt.Study("s", model), **QUIET)
    right, shift = panels(pmt.plot_priors(result))
    assert (right.xlabel, shift.xlabel) == ("gain[right]", "shift")
    assert right.one("points", "a")[0, 0] == 2
    assert [x.xlabel for x in panels(pmt.plot_priors(result, "gain"))] == [
        "gain[left]",
        "gain[right]",
    ]
    with pytest.raises(ValueError, match=r"Did you mean 'gain\[left\]'"):
        pmt.plot_priors(result, "gain[lft]")


def test_the_data_lie_over_the_predictions(backend):
    drawn = panels(pmt.plot_predictive(cases.plain(), backend=backend))
    assert [x.title for x in drawn[:3]] == [
        "Prior of effect",
        "Posterior of effect",
        "Prior of null",
    ]
    for panel, name, spread in (
        (drawn[0], "effect", np.hypot(1, SITES["se"])),
        (drawn[2], "null", SITES["se"]),
    ):
        assert_allclose(panel.one("points", "observed")[:, 1], SITES["y"])
        outer = panel.all("band", name)[0]
        assert_allclose(outer[:, 1].max(), 1.96 * spread.max(), rtol=0.2)


def test_binary_outcomes_are_averaged(backend):
    drawn = {x.title: x for x in panels(pmt.plot_predictive(cases.coins(), backend=backend))}
    assert_allclose(drawn["Prior of fair"].one("points", "observed")[:, 1], [0, 0.5])
    assert_allclose(drawn["Posterior of bent"].one("line", "bent")[:, 1], [1 / 6, 1 / 2], atol=0.04)
    assert drawn["Posterior of never"].words == ["no posterior to predict from"]


def test_impossible_data_are_said_and_not_dropped(backend):
    result = cases.coins()
    assert panels(pmt.plot_evidence(result, backend=backend))[0].words[-1] == "data impossible"
    assert_allclose(
        panels(pmt.plot_units(result, backend=backend))[-1].one("points", "infinite")[:, 0], [2, 3]
    )
    assert (
        panels(pmt.plot_trajectory(result, backend=backend))[0].all("points", "never")[-1][0, 0]
        == 3
    )
    assert panels(pmt.plot_priors(result, backend=backend))[0].words == ["no posterior"]


@pytest.mark.parametrize(
    "plot", [pmt.plot_evidence, pmt.plot_complexity, pmt.plot_claims, pmt.plot_priors]
)
def test_rows_keep_their_caveats(backend, plot):
    assert "bent\n(approximate)" in panels(plot(cases.coins("laplace"), backend=backend))[0].rows
    assert "effect\n(doubtful)" in panels(plot(cases.spoilt(), backend=backend))[0].rows


def test_a_failed_fit_is_marked(backend):
    failed = cases.spoilt(np.nan)
    assert panels(pmt.plot_evidence(failed, backend=backend))[0].words == [
        "best of those known",
        "no estimate",
    ]
    assert_allclose(
        panels(pmt.plot_units(cases.spoilt(), backend=backend))[0].one("points", "doubtful"),
        [[1, 0]],
    )
    assert legend(pmt.plot_trajectory(failed, backend=backend)) == ["null", "effect\n(doubtful)"]
    assert "(doubtful)" in title(pmt.plot_units(cases.spoilt(), backend=backend))


def test_five_hundred_units_get_a_bar_each_and_few_labels():
    rows = sites(500).assign(site=lambda x: "participant " + x["site"].astype(str))
    fixed = pmt.Theory("effect", {"d": pmt.Exactly(0.4)})
    result = pmt.compare([fixed, NULL], study(rows), **QUIET)
    gains = stats.norm.logpdf(rows["y"], 0.4, rows["se"]) - each(rows, 0)
    for backend in ("matplotlib", "plotly"):
        [panel] = panels(pmt.plot_units(result, backend=backend))
        assert_allclose([top for *_, top, _ in panel.boxes], gains, atol=1e-6)
        assert 10 < len(panel.xticks) < 40
        assert all(text == f"participant {x:.0f}" for x, text in panel.xticks.items())


def test_bad_arguments_say_how_to_fix_them(tmp_path):
    result = cases.plain()
    with pytest.raises(TypeError, match="takes a Comparison, not a DataFrame"):
        pmt.plot_evidence(result.table)
    with pytest.raises(TypeError, match=r"not a Ledger\. Pass ledger\.comparison\(\)"):
        pmt.plot_evidence(pmt.Ledger(tmp_path / "ledger.nc"))
    with pytest.raises(ValueError, match="backend takes 'matplotlib', 'plotly', not 'bokeh'"):
        pmt.plot_evidence(result, backend="bokeh")
    with pytest.raises(ValueError, match="#rrggbb"):
        pmt.plot_evidence(result, colors={"null": "red"})
    with pytest.raises(ValueError, match="Did you mean 'pilot'"):
        pmt.plot_units(cases.two_studies(), "pilto")
    with pytest.raises(ValueError, match="No variable 'z' is observed"):
        pmt.plot_predictive(result, variable="z")
    with pytest.raises(TypeError, match="with priors="):
        pmt.plot_observers(result)
    with pytest.raises(ValueError, match="two or more"):
        pmt.plot_units(pmt.compare([EFFECT], study(SITES), **QUIET))
