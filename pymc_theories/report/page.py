"""Put a comparison's report together, and write any report to a file."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from pymc_theories.analysis.meta_analysis import meta_analyses
from pymc_theories.analysis.overviews import worst_diagnostics
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.files import PathLike, destination, sweep, write
from pymc_theories.plots.style import theory_colors
from pymc_theories.report import extras, html_writer, methods_text
from pymc_theories.report.blocks import (
    Block,
    Folded,
    Listing,
    Paragraph,
    Section,
    Table,
    Verbatim,
    settled,
)
from pymc_theories.report.findings import MOST_STUDIES, Findings


def write_sections(path: PathLike, title: str, sections: Iterable[Block]) -> None:
    """Write a report. An older file is replaced only by a whole new one."""
    destination(path)
    page, target = html_writer.document(title, settled(sections)), destination(path)
    sweep(target.parent)
    write(target, page.encode("utf-8", "backslashreplace"))


def comparison_sections(
    result: ComparisonSummary,
    include: Any,
    question: str | None = None,
    lead: Iterable[Block] = (),
    after_theories: Iterable[Block] = (),
    appendix: Iterable[Block] = (),
    reference: str | None = None,
) -> Iterator[Block]:
    """Give the sections of a comparison's report. Nothing is computed until they are read.

    A ledger adds `lead` to the end of the verdict's section, `after_theories` after the theories'
    section, and `appendix` to the appendix.
    """
    included = extras.read(include)
    included[:0] = extras.read(dict(islice(meta_analyses(result), MOST_STUDIES)))
    tree = result._totals.record
    stated = dict(zip(result._totals.theories, result._totals.stated["statement"], strict=True))
    colors = theory_colors(stated)
    parts, is_weighted = Findings(result, colors), len({*result._totals.weights}) > 1
    fitting = methods_text.fitting_text(result.diagnostics, tree.attrs, is_weighted)
    statements = [Verbatim(text, colors[name]) for name, text in stated.items()]
    yield Section("Verdict", [*parts.verdict(), *lead])
    yield Section("The theories", [*statements, *parts.bets()])
    yield from after_theories
    yield from parts.studies(tree)
    yield from (extras.section(*extra, colors) for extra in included)
    yield Section("Diagnostics", _diagnostics(result.diagnostics))
    yield methods([fitting, *(extra.method for _, extra, _ in included)])
    yield Section("Appendix", [*appendix, versions(tree.attrs)])


def methods(sentences: Iterable[str]) -> Section:
    """Join sentences into the methods paragraph, and list the works that it cites."""
    paragraph = " ".join(dict.fromkeys([methods_text.FRAMEWORK, *sentences]))
    return Section("Methods", [Paragraph(paragraph), Listing(methods_text.references(paragraph))])


def versions(attrs: Mapping[Any, Any]) -> Section:
    """Table the versions among a record's attributes, and its seed."""
    shown = {k.removesuffix("_version"): v for k, v in attrs.items() if k.endswith("_version")}
    shown |= {"seed": attrs["seed"]} if "seed" in attrs else {}
    table = pd.DataFrame({"value": {name: str(x) for name, x in shown.items()}})
    return Section("Versions and seed", [Table(table)])


def _diagnostics(fits: pd.DataFrame) -> Iterator[Block]:
    doubtful = fits.loc[fits["doubt"] != "", ["log_evidence", "se", "method", "doubt"]]
    count = f"{len(doubtful):,} of the {len(fits):,} fits" if len(doubtful) else "No fit"
    yield Paragraph(f"{count} failed a check.")
    yield from [Table(doubtful)] * bool(len(doubtful))
    yield Table(worst_diagnostics(fits))
    yield Folded("Every fit", [Table(fits)])
