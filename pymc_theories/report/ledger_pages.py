"""A ledger's pages."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.engine.trees import provenance
from pymc_theories.files import PathLike
from pymc_theories.plots.style import theory_colors
from pymc_theories.report import extras, page
from pymc_theories.report.blocks import Block, Paragraph, Section, Table, Verbatim

_ENTRIES = {
    "theories": "Every version of the theories",
    "models": "The registered analysis models",
    "studies": "The studies",
    "untested": "Predictions that no study has tested",
}


def write_ledger(
    path: PathLike,
    name: str,
    entries: Mapping[str, pd.DataFrame],
    result: ComparisonSummary | None,
    include: Any,
) -> None:
    """Write a ledger's page: what was registered and when, and the comparison if there is one."""
    latest = {key: text for (key, _), text in entries["theories"]["statement"].items()}
    tables: list[Block] = []
    for kind, table in entries.items():
        tables += [Paragraph(f"{_ENTRIES[kind]}:"), Table(table)] if len(table) else []
    history, title = Section("The ledger's entries", tables), f"Ledger: {name}"
    if result is not None:
        page.write_sections(
            path, title, page.comparison_sections(result, include, after_theories=[history])
        )
        return
    included, colors = extras.read(include), theory_colors(latest)
    sections = [
        Section("Verdict", [Paragraph("No study has been added yet, so there is no evidence.")]),
        Section("The theories as registered", [Verbatim(x, colors[k]) for k, x in latest.items()]),
        history,
        *(extras.section(*extra, colors) for extra in included),
        page.methods(extra.method for _, extra, _ in included),
        page.versions(provenance()),
    ]
    page.write_sections(path, title, sections)
