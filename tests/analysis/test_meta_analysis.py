"""Model-averaged estimates against quadrature, and their way into plots, files and plans."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.paradigms import PublicationBias
from tests.comparison.normal import QUIET
from tests.plots.drawn import BACKENDS, panels
from tests.report.reading import Page

TABLE = pd.DataFrame(
    {"study": ["<b>Ash", "Birch $2$", "Cedar"], "estimate": [-0.45, -0.3, 0.05], "n": [24, 50, 90]}
)
META = PublicationBias(scale="r", direction="negative")
STUDY = pmt.Study("s", META, TABLE)
NAMES = "no effect, no heterogeneity, no bias", "effect, no heterogeneity, one-sided .05"
THEORIES = [x for x in META.theories() if x.name in NAMES]


@cache
def fitted(seed=1):
    return pmt.compare(THEORIES, STUDY, random_seed=seed, progressbar=False)


def found():
    return pmt.meta_analysis(fitted())


@cache
def truth():
    """Give a grid of correlations and of weights, its posterior, and the chance of an effect."""
    d, weight = np.linspace(-3, 3, 3001)[:, None], (np.arange(400) + 0.5) / 400
    selected, null = stats.norm.pdf(d) * 0.002 / 400 / 24, 1 / 2
    for r, n in TABLE[["estimate", "n"]].to_numpy():
        z, error = np.arctanh(r), (n - 3) ** -0.5
        cut = -np.arcsinh(stats.t.isf(0.05, n - 2) / np.sqrt(n - 2))
        chance = weight + (1 - weight) * stats.norm.cdf(cut, d / 2, error)
        selected = selected * stats.norm.pdf(z, d / 2, error) * (1 if z < cut else weight) / chance
        null *= stats.norm.pdf(z, 0, error)
    present = selected.sum() / (selected.sum() + null)
    return np.tanh(d[:, 0] / 2), weight, selected / selected.sum(), present


def scores(result):
    """Give each figure's distance from the truth, in its own standard errors."""
    r, weight, grid, present = truth()
    mean, below = grid.sum(1) @ r, grid.sum(1).cumsum()
    averaged, given = (result.table.loc["effect", x] for x in ("averaged", "if present"))
    last = result.weights.iloc[-1]
    return np.array(
        [
            (averaged["mean"] - present * mean) / averaged["se"],
            (averaged["lower"] - np.interp(0.025, present * below, r)) / averaged["lower_se"],
            (given["mean"] - mean) / given["se"],
            (given["upper"] - np.interp(0.975, below, r)) / given["upper_se"],
            (last["mean"] - (1 - present + present * grid.sum(0) @ weight)) / last["se"],
        ]
    )


def test_the_estimates_match_quadrature():
    assert abs(scores(found())).max() < 4
    assert found().table["se"].max() < 0.01
    assert found().weights["mean"].iloc[:2].tolist() == pytest.approx([1, 1])
    assert found().table.loc["heterogeneity"].index.tolist() == ["averaged"]


@pytest.mark.slow
def test_the_errors_are_true_over_seeds():
    spreads = np.sqrt(np.mean([scores(pmt.meta_analysis(fitted(i))) ** 2 for i in range(60)], 0))
    assert (spreads > 0.4).all() and (spreads < 1.3).all()


def test_the_funnel_of_no_effect_is_the_sampling_interval():
    result = pmt.meta_analysis(pmt.compare(THEORIES[:1], STUDY, **QUIET), ci_prob=0.8)
    expected = np.tanh(stats.norm.ppf(0.9) * result.funnel.index.to_numpy())
    assert result.funnel["upper"].to_numpy() == pytest.approx(expected, abs=1e-3)
    expected = np.tanh(stats.norm.interval(0.8, np.arctanh(-0.45), 21**-0.5))
    assert result.studies.iloc[0][["lower", "upper"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_plots_show_the_studies_and_the_estimates(backend):
    result = found()
    [forest] = panels(pmt.plot_forest(result, backend=backend))
    [funnel] = panels(pmt.plot_funnel(result, backend=backend))
    [weights] = panels(pmt.plot_weight_function(result, backend=backend))
    for panel in forest, funnel:
        assert panel.one("points", "published")[:, 0] == pytest.approx(TABLE["estimate"])
    assert forest.one("points", "effect, averaged")[0, 0] == result.table["mean"].iloc[0]
    heights = weights.one("line", "posterior mean")[::2, 1]
    assert heights == pytest.approx(result.weights["mean"].to_numpy())


def test_a_loaded_ledger_of_rival_theories_reports_the_meta_analysis(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register([pmt.Theory("small", {"d": pm.Normal.dist(0, 0.3), "bias": pmt.Exactly(3)})])
    live = pmt.meta_analysis(ledger.add(STUDY, **QUIET))
    pmt.load(tmp_path / "ledger.nc").report(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert live.verdict in page.by_tag["p"]
    assert set(TABLE["study"]) <= set(page.picture("Each published estimate"))
    assert page.picture("The funnel") and page.picture("weight function")


def test_a_study_of_another_kind_is_refused():
    study = pmt.Study("s", lambda table: META(table), TABLE)
    with pytest.raises(ValueError, match="'s' has no meta-analysis"):
        pmt.meta_analysis(pmt.compare(THEORIES[:1], study, **QUIET))


def test_falsification_simulates_tables_on_the_users_scale():
    null = pmt.compare(THEORIES[:1], STUDY, **QUIET)
    seen = []
    pmt.falsify(null, lambda x: seen.append(x["estimate"][0]) or seen[-1], simulations=50, **QUIET)
    assert stats.kstest(np.arctanh(seen) * 21**0.5, "norm").pvalue > 0.001


def test_a_plan_may_have_more_studies_than_the_table():
    sharp = {"tau": pmt.Absent(), "bias": pmt.Absent()}
    theories = [pmt.Theory(str(d), sharp | {"d": pmt.Exactly(d)}) for d in (0, 0.2)]
    plan = pmt.sample_size(theories, STUDY, [3, 90], simulations=50, **QUIET)
    # The log Bayes factor is normal, with a mean of 0.8 for three studies and of 23 for ninety.
    strong = plan.table["strong"].unstack()
    assert (strong[3] < 0.2).all() and (strong[90] > 0.9).all()
