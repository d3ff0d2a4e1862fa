"""What every result offers, whatever its class."""

import pandas as pd
import pytest
from arviz_plots import PlotCollection

import pymc_theories as pmt
from tests.analysis import test_meta_analysis
from tests.comparison.normal import EFFECT, NULL, QUIET, sites, study
from tests.paradigms.test_diffusion import TASK, VALUES, simulated
from tests.paradigms.tools import compared
from tests.plots import cases, test_checks, test_estimates, test_planning
from tests.plots.drawn import BACKENDS, panels
from tests.report.reading import Page


def quantiles():
    known = pmt.Theory("known", {name: pmt.Exactly(x) for name, x in VALUES.items()})
    return pmt.quantile_probabilities(
        compared(TASK, simulated(60), [known]), simulations=40, **QUIET
    )


EXPORTED = [getattr(pmt, name) for name in pmt.__all__]
KINDS = [x for x in EXPORTED if isinstance(x, type) and pmt.Result in x.__mro__[1:]]
MAKERS = {
    pmt.Comparison: cases.plain,
    pmt.Criteria: test_checks.criteria,
    pmt.CrossCheck: test_checks.checked,
    pmt.Designs: test_planning.designs,
    pmt.Evidence: test_estimates.evidence,
    pmt.Falsification: test_planning.falsification,
    pmt.MetaAnalysis: test_meta_analysis.found,
    pmt.Observers: lambda: cases.plain().observers({"me": {"null": 2, "effect": 1}}),
    pmt.Overlap: lambda: pmt.overlap([EFFECT, NULL], study(sites(1)), 10, **QUIET),
    pmt.QuantileProbabilities: quantiles,
    pmt.Robustness: lambda: cases.plain().robustness(),
    pmt.PEB: test_estimates.group,
    pmt.RandomEffects: lambda: cases.plain().random_effects(),
    pmt.Recovery: test_planning.recovery,
    pmt.Reduced: test_estimates.reduced,
    pmt.Reduction: test_estimates.reduction,
    pmt.SampleSize: test_planning.sizes,
    pmt.Search: test_estimates.search,
    pmt.Sensitivity: test_checks.curve,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_prints_displays_exports_and_plots(kind):
    result = MAKERS[kind]()
    assert type(result) is kind
    assert isinstance(result.table, pd.DataFrame)
    assert result.verdict.strip()
    assert result.doubt is None
    assert result.verdict in str(result)
    assert set(result.verdict.splitlines()) <= set(Page(result._repr_html_()).by_tag["p"])
    assert len(pmt.to_markdown(result).splitlines()) == len(result.table) + 2
    for backend in BACKENDS:
        plot = result.plot(backend=backend)
        assert isinstance(plot, PlotCollection)
        assert plot.backend == backend
        assert all(panel.marks or panel.boxes for panel in panels(plot))
