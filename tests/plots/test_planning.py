"""The plots of designs, sample sizes, recovery and falsification."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_theories as pmt
from pymc_theories.plots.falsification_plot import _edges
from pymc_theories.report.extras import EXTRAS
from tests.comparison.normal import EFFECT, NULL, QUIET, study
from tests.planning.test_subjects import crossed
from tests.plots import cases
from tests.plots.drawn import assert_legible, panels, title
from tests.report.reading import reported

FEW = {"simulations": 60, **QUIET}


def design(trials):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), 1, observed=np.zeros(trials))
    return model


@cache
def designs():
    options = {"$short$": design(2), cases.LONG: design(50)}
    return pmt.information_gain(
        [EFFECT, NULL], options, cost=dict(zip(options, (1, 100), strict=True)), **FEW
    )


@cache
def sizes():
    theories = [pmt.Theory("effect", {"d": pmt.Exactly(0.5)}), NULL]
    return pmt.sample_size(theories, study(cases.SITES), [1, 4, 16], **FEW)


@cache
def recovery():
    return pmt.recover([EFFECT, NULL], design(4), **FEW)


@cache
def falsification():
    return pmt.falsify(
        cases.plain(), lambda rows: {"<mean>": rows["y"].mean()}, simulations=200, **QUIET
    )


def test_designs_are_bars_below_the_entropy(backend):
    gain, per_cost = panels(pmt.plot_designs(designs(), backend=backend))
    assert gain.rows[0] == "$short$"
    assert_allclose(gain.widths, designs().table["gain"])
    assert_allclose(per_cost.widths, designs().table["gain"] / [1, 100])
    assert_allclose(gain.marks[0].xy[:, 0], np.log(2))


def test_sample_sizes_show_three_chances_and_the_smallest_size(backend):
    for panel in panels(pmt.plot_sample_size(sizes(), backend=backend)):
        for outcome in "strong", "inconclusive", "misleading":
            expected = sizes().table.loc[panel.title, outcome]
            assert_allclose(panel.one("line", outcome), np.c_[[1, 4, 16], expected])
        assert_allclose(panel.one("line", "smallest")[:, 0], sizes().smallest)


def test_stopping_is_cumulative(backend):
    for panel in panels(pmt.plot_sample_size(sizes(), sequential=True, backend=backend)):
        right, wrong, going = (panel.one("line", x)[:, 1] for x in ("right", "wrong", "continuing"))
        assert_allclose(right, sizes().stopping.loc[panel.title, "right"].cumsum())
        assert_allclose(right + wrong + going, 1)
    with pytest.raises(ValueError, match="Give sample_size a Study"):
        pmt.plot_sample_size(replace(sizes(), stopping=None), sequential=True)


def test_both_matrices_are_written_out(backend):
    drawn = panels(pmt.plot_recovery(recovery(), backend=backend))
    for panel, matrix in zip(drawn, (recovery().confusion, recovery().inverse), strict=True):
        for column, row, text in panel.texts:
            assert float(text.split()[0]) == pytest.approx(
                matrix.iloc[int(row), int(column)], abs=0.0051
            )
        assert len(panel.texts) == 4
        assert list(panel.xticks.values()) == list(matrix.columns)


def test_estimates_stand_against_the_truth(backend):
    [panel] = panels(pmt.plot_parameters(recovery(), "effect", backend=backend))
    points = panel.one("points", "effect")
    assert_allclose(points, recovery().estimates[["true", "estimate"]])
    assert panel.words == [f"r = {np.corrcoef(points.T)[0, 1]:.2f}"]
    with pytest.raises(ValueError, match="no free parameter"):
        pmt.plot_parameters(recovery(), "null")


def test_a_falsified_theory_misses_the_observed_line(backend):
    [panel] = panels(pmt.plot_falsification(falsification(), backend=backend))
    observed = cases.SITES["y"].mean()
    assert_allclose(panel.one("line", "observed")[:, 0], observed)
    low, high = panel.one("line", "null")[:2, 0]
    assert_allclose([-low, high], 1.96 * np.linalg.norm(cases.SITES["se"]) / 5, rtol=0.25)
    assert high < observed < panel.one("line", "effect")[1, 0]
    assert [text.split()[0] for text in panel.words] == ["stands", "falsified"]


def test_a_count_gets_bins_that_hold_equally_many_values():
    counts = np.histogram(np.arange(120), _edges(np.arange(120.0), -3.3, 127))[0]
    assert set(counts[counts > 0]) == {3}


def test_twelve_long_names_fit_a_confusion_matrix():
    names = pd.Index([name for name in cases.NAMES if name != "理論"] + ["last"])
    square = pd.DataFrame(1 / 12, names, names)
    matrices = dict.fromkeys(["confusion", "confusion_se", "inverse", "inverse_se"], square)
    assert_legible(pmt.plot_recovery(replace(recovery(), **matrices)))


@pytest.mark.parametrize(
    ("plot", "made"),
    [
        (pmt.plot_designs, designs),
        (pmt.plot_sample_size, sizes),
        (pmt.plot_recovery, recovery),
        (pmt.plot_parameters, recovery),
        (pmt.plot_falsification, falsification),
    ],
)
def test_doubts_are_marked_and_all_is_legible(plot, made):
    collection = plot(replace(made(), doubt="A fit failed its checks."))
    assert "doubtful" in title(collection)
    assert_legible(collection)


def test_a_plan_goes_into_a_registration(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register([EFFECT, NULL])
    extras = [designs(), sizes(), recovery(), falsification()]
    page = reported(ledger, tmp_path, include=extras)
    assert {line for x in extras for line in x.verdict.splitlines()} < set(page.by_tag["p"])
    assert {EXTRAS[type(x)].title for x in extras} < set(page.by_tag["h2"])
    assert len(page.pictures) == 6
    assert "falsified" in " ".join(page.picture("observed effect"))


@pytest.mark.slow
def test_each_number_of_trials_has_a_panel():
    plan = crossed("one model")
    drawn = panels(collection := pmt.plot_sample_size(plan))
    assert [x.title for x in drawn] == [
        f"{x}, {n} trials" for x in ("effect", "null") for n in (2, 8)
    ]
    expected = plan.table.loc["effect"].xs(8, level="trials")["strong"]
    assert_allclose(drawn[1].one("line", "strong"), np.c_[[4, 12], expected])
    assert_allclose(drawn[1].one("line", "smallest")[:, 0], 12)
    assert_legible(collection)
    for panel in panels(pmt.plot_sample_size(plan, sequential=True)):
        assert_allclose(
            sum(panel.one("line", x)[:, 1] for x in ("right", "wrong", "continuing")), 1
        )
