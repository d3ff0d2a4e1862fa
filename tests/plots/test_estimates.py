"""The plot of the results that have none of their own."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, each, mean_model, study
from tests.plots import cases
from tests.plots.cases import SITES
from tests.plots.drawn import assert_legible, panels, title
from tests.report.reading import reported

PRIOR, POSTERIOR = (np.zeros(2), np.eye(2)), (np.array([1, 0.1]), np.eye(2) / 4)
GAIN = (each(SITES) - each(SITES, 0)).sum()


@cache
def evidence():
    return pmt.evidence(mean_model(SITES), **QUIET)


@cache
def reduced():
    return pmt.reduce([NULL, EFFECT], study(SITES), **QUIET)


@cache
def searched():
    return pmt.search_effects(study(SITES), ["d"], **QUIET)


def reduction():
    return pmt.reduce_gaussian(PRIOR, POSTERIOR, (np.zeros(2), np.diag([1.0, 0])))


def search():
    return pmt.search_gaussian(PRIOR, POSTERIOR, {"<a>": [0], "$b$": [1]})


def group():
    return pmt.peb([[1.0, 0.2], [0.7, 0.1], [0.9, -0.3]], [np.eye(2) / 9] * 3, PRIOR)


MAKERS = [evidence, reduced, searched, reduction, search, group]


def dots(result, backend):
    [panel] = panels(pmt.plot_estimates(result, backend=backend))
    points = panel.all("points", "estimate")
    return dict(zip(panel.rows, (xy[0, 0] for xy in points), strict=True))


def test_an_evidence_is_one_dot(backend):
    assert dots(evidence(), backend) == {evidence().method: evidence().log_evidence}


def test_log_bayes_factors_stand_at_their_closed_forms(backend):
    assert dots(reduced(), backend) == pytest.approx({"effect": 0, "null": -GAIN}, abs=0.02)
    assert dots(searched(), backend) == pytest.approx({"d": GAIN}, abs=0.02)
    a, b = stats.norm.logpdf(0) - stats.norm.logpdf(0, POSTERIOR[0], 0.5)
    assert dots(search(), backend) == pytest.approx({"<a>": a, "$b$": b})


def test_posterior_means_have_two_deviations_either_way(backend):
    [panel] = panels(pmt.plot_estimates(reduction(), backend=backend))
    assert_allclose(panel.one("line", "estimate")[:2, 0], [0, 2], atol=1e-9)
    assert panel.words == ["1.00 ± 0.50", "0.00"]
    assert_allclose(list(dots(group(), backend).values()), group().table["mean"])


def test_a_small_parameter_keeps_its_digits():
    small = pmt.Reduction(0.0, np.array([0.0012]), np.array([[0.0003**2]]))
    assert panels(pmt.plot_estimates(small))[0].words == ["0.0012 ± 0.0003"]


def test_a_long_table_is_cut_short():
    plot = pmt.plot_estimates(pmt.Reduction(0.0, np.arange(30.0), np.eye(30)))
    assert title(plot) == "The first 20 of 30"
    assert_allclose(plot.data["mean"], range(20))


@pytest.mark.parametrize(("value", "text"), [(-np.inf, "data impossible"), (np.nan, "no estimate")])
def test_a_missing_value_and_a_doubt_are_said(backend, value, text):
    plot = replace(evidence(), log_evidence=value, doubt="It failed.").plot(backend=backend)
    assert panels(plot)[0].words == [text]
    assert "doubtful" in title(plot)


@pytest.mark.parametrize("make", MAKERS)
def test_all_is_legible(make):
    assert_legible(pmt.plot_estimates(make()))


def test_another_result_is_refused():
    with pytest.raises(
        TypeError, match=r"takes an Evidence or .* a PEB or a Robustness, not a Comparison"
    ):
        pmt.plot_estimates(cases.plain())


def test_a_report_shows_each(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register([EFFECT, NULL])
    page = reported(ledger, tmp_path, include=[make() for make in MAKERS])
    assert len(page.by_tag["figcaption"]) == len(MAKERS)
    assert {"<a>", "$b$"} < set(page.picture("each effect"))
