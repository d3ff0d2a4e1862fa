"""Put a comparison's report together, and write any report to a file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

import pandas as pd

from pymc_theories.analysis import contrasts
from pymc_theories.analysis.meta_analysis import meta_analyses
from pymc_theories.analysis.overviews import worst_diagnostics
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.files import PathLike, destination, sweep, write
from pymc_theories.plots.style import theory_colors
from pymc_theories.report import extras, html_writer, latex_writer, markdown_writer, methods_text
from pymc_theories.report.blocks import (
    Block,
    Folded,
    Listing,
    Paragraph,
    Section,
    Table,
    settled,
)
from pymc_theories.report.drawing import Album
from pymc_theories.report.findings import Findings, robustness_blocks
from pymc_theories.report.study_sections import MOST_STUDIES, Studies

_WRITERS = {".md": markdown_writer.document, ".tex": latex_writer.document}


def write_sections(path: PathLike, title: str, sections: Iterable[Block]) -> None:
    """Write a report in the format of the path's suffix. Only a whole file replaces an old one."""
    target = destination(path)
    writer, blocks = _WRITERS.get(Path(path).suffix.lower()), settled(sections)
    album = Album(_folder_name(target.stem))
    text = writer(title, blocks, album) if writer else html_writer.document(title, blocks)
    folder = target.with_name(album.folder)
    if album.images:
        if folder.is_file():
            raise ValueError(
                f"The figures belong in a folder {str(folder)!r}, but a file has that name. Give "
                "the report another name."
            )
        folder.mkdir(exist_ok=True)
    contents = {destination(folder / name): image for name, image in album.images.items()}
    for file, content in (contents | {destination(path): text.encode()}).items():
        sweep(file.parent)
        write(file, content)


def _folder_name(stem: str) -> str:
    """Name the figures' folder in characters that need no escaping, and apart from any other's."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", stem)
    return f"{plain}{f'-{crc32(os.fsencode(stem)):08x}' * (plain != stem)}_figures"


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

    A ledger adds `lead` to the verdict's lay words, `after_theories` after the theories'
    section, and `appendix` to the appendix.
    """
    if question is not None and not isinstance(question, str):
        raise TypeError(f"question= takes text, not a {type(question).__name__}.")
    included, attrs = extras.read(include), result._totals.record.attrs
    reference = contrasts.chosen_theories(result, None if reference is None else [reference])[0]
    included[:0] = extras.read(dict(islice(meta_analyses(result), MOST_STUDIES)))
    colors, fits = theory_colors(result._totals.theories), result.diagnostics
    robustness = result.robustness()
    findings, studies = Findings(result, colors), Studies(result, colors)
    fitting = methods_text.fitting_text(fits, attrs, len({*result._totals.weights}) > 1)
    yield Section("Question and verdict", findings.verdict(question, robustness.verdict, lead))
    yield Section("The theories", findings.theories())
    yield from after_theories
    yield Section("The evidence", findings.evidence(reference))
    yield Section("Estimates", findings.estimates())
    yield Section("Other priors and poolings", robustness_blocks(robustness))
    yield from studies.sections()
    yield from (extras.section(*extra, colors) for extra in included)
    yield Section("Diagnostics", _diagnostics(fits))
    yield methods([fitting, *(extra.method for _, extra, _ in included)])
    every_fit = Section("Single fits", [Folded("Every fit", [Table(fits)])])
    yield Section("Appendix", [*appendix, *studies.data(), every_fit, versions(attrs)])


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
