"""Each notebook runs, shows its plots, and bears out what its text says."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
CLAIMS = {
    "comparing_priors": """
assert list(result.table.index) == ["precise", "directional", "vague", "null"]
assert np.ptp(result.table["accuracy"][:3]) < 0.5
assert curve.table["log_bf"].max() > 3 and curve.table["log_bf"].iloc[-1] < -3
""",
    "cross_checking": """
assert np.allclose(check.table["log_evidence"].drop("advi"), exact, atol=0.1)
assert abs(check.table["gap"]["advi"] - gap) < 0.02
assert result.table.index[0] == "both"
assert ranked.ranking.query("changes_ranking").index.tolist() == ["advi"]
""",
    "your_own_model": """
assert result.table.index[0] == "spacing"
assert len(model.free_RVs) == 4
assert result.verdict[:15] in open("report.html", encoding="utf-8").read()
""",
    "bambi_priors": """
assert automatic.table.index[0] == "additive" and "automatic priors" in automatic.verdict
assert abs(automatic.table["log_bf"].min() + np.log(11.07)) < 0.1
assert "automatic priors" not in curve.verdict + result.verdict
assert curve.table["log_bf"].loc[:12].min() > 0 > curve.table["log_bf"].loc[17:].max()
assert abs(standard.table["log_bf"]["supp + dose"] + np.log(2.73)) < 0.1
assert result.table.index[0] == "rises"
""",
    "occams_razor": """
assert curves.table.index[0] == "order 2"
assert curves.table["complexity"].sort_index().is_monotonic_increasing
assert fields.table["log_evidence"].idxmax() == "equal"
assert fields.table["elpd_loo"].idxmax() == fields.table["aic"].idxmin() == "different"
assert (guesses.table["log_bf"].loc[2:10] > 0).all()
""",
    "choosing_levels": """
assert search.best["levels"] in [(-1, 1), (-2, 2)]
assert (recovery.table["recovered"] > 0.55).all()
assert plan.table["strong"].unstack().diff(axis=1).min(axis=None) > 0
""",
}


NOTEBOOKS = [
    # The manual's page on Bambi makes most of that notebook's calls.
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem == "bambi_priors"))
    for path in sorted(ROOT.glob("examples/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs."
    plots = sum(cell.source.count("pmt.plot_") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert sum("image/png" in output.get("data", ()) for output in outputs) == plots
