"""A comparison as one self-contained page."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from pymc_theories.analysis.meta_analysis import meta_analyses
from pymc_theories.analysis.overviews import worst_diagnostics
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import result_html, table_html
from pymc_theories.engine.trees import provenance
from pymc_theories.files import PathLike, destination, sweep, write
from pymc_theories.plots.style import theory_colors
from pymc_theories.report import extras, methods_text
from pymc_theories.report.findings import MOST_STUDIES, Findings
from pymc_theories.report.markup import ALL_ROWS, Section, document, folded, listing, verbatim

_ENTRIES = {
    "theories": "Every version of the theories",
    "models": "The registered analysis models",
    "studies": "The studies",
    "untested": "Predictions that no study has tested",
}


def write_comparison(path: PathLike, result: ComparisonSummary, include: Any) -> None:
    """Write a comparison's page."""
    _write(path, "Comparison of theories", result, {}, [], include)


def write_ledger(
    path: PathLike,
    name: str,
    entries: Mapping[str, pd.DataFrame],
    result: ComparisonSummary | None,
    include: Any,
) -> None:
    """Write a ledger's page: what was registered and when, and the comparison if there is one."""
    latest = {key: text for (key, _), text in entries["theories"]["statement"].items()}
    history = [
        result_html([f"{_ENTRIES[kind]}:"]) + table_html(table, ALL_ROWS)
        for kind, table in entries.items()
        if len(table)
    ]
    _write(path, f"Ledger: {name}", result, latest, history, include)


def _write(
    path: PathLike,
    title: str,
    result: ComparisonSummary | None,
    registered: Mapping[str, str],
    history: list[str],
    include: Any,
) -> None:
    """Write a page. An older file is replaced only by a whole new one."""
    destination(path)
    included, stated = extras.read(include), dict(registered)
    sentences = [methods_text.FRAMEWORK]
    attrs: Mapping[Any, Any] = provenance()
    if result is not None:
        included[:0] = extras.read(dict(islice(meta_analyses(result), MOST_STUDIES)))
        tree = result.to_datatree()
        theories, attrs = tree["theories"].to_dataset(), tree.attrs
        # A ledger's latest version of a theory may not be the one that was scored.
        stated |= zip(theories["theory"].values, theories["statement"].values, strict=True)
        is_weighted = len({*result._totals.weights}) > 1
        sentences.append(methods_text.fitting_text(result.diagnostics, attrs, is_weighted))
    colors = theory_colors(stated)
    paragraph = " ".join(dict.fromkeys([*sentences, *(extra.method for _, extra, _ in included)]))
    statements = [verbatim(text, colors[name]) for name, text in stated.items()]
    parts = Findings(result, colors) if result is not None else None
    waiting = [result_html(["No study has been added yet, so there is no evidence."])]
    sections = [
        Section("Verdict", parts.verdict() if parts else waiting),
        Section("The theories as registered", [*statements, *(parts.bets() if parts else ())]),
        Section("The ledger's entries", history),
        *(parts.studies(tree) if parts else ()),
        *(extras.section(*extra, colors) for extra in included),
        Section("Diagnostics", _diagnostics(result.diagnostics) if result is not None else []),
        Section("Methods", [result_html([paragraph]), listing(methods_text.references(paragraph))]),
        Section("Versions and seed", [_provenance(attrs)]),
    ]
    page, target = document(title, sections), destination(path)
    sweep(target.parent)
    write(target, page.encode("utf-8", "backslashreplace"))


def _diagnostics(fits: pd.DataFrame) -> Iterator[str]:
    doubtful = fits.loc[fits["doubt"] != "", ["log_evidence", "se", "method", "doubt"]]
    count = f"{len(doubtful):,} of the {len(fits):,} fits" if len(doubtful) else "No fit"
    yield result_html([f"{count} failed a check.", *[doubtful] * bool(len(doubtful))])
    yield table_html(worst_diagnostics(fits), ALL_ROWS)
    yield folded("Every fit", table_html(fits, ALL_ROWS))


def _provenance(attrs: Mapping[Any, Any]) -> str:
    shown = {k.removesuffix("_version"): v for k, v in attrs.items() if k.endswith("_version")}
    shown |= {"seed": attrs["seed"]} if "seed" in attrs else {}
    return table_html(pd.DataFrame({"value": {name: str(x) for name, x in shown.items()}}))
