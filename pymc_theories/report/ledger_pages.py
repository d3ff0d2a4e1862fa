"""A ledger's pages: the registration, and the report that is held to it."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pymc_theories.analysis import ledger_tables
from pymc_theories.analysis.ranking import theory_table
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.ledger import audit_trail
from pymc_theories.comparison.ledger.audit_trail import ASPECTS, Finding
from pymc_theories.comparison.ledger.book import Book
from pymc_theories.comparison.totals import Totals
from pymc_theories.engine.trees import provenance
from pymc_theories.errors import quoted
from pymc_theories.files import PathLike
from pymc_theories.planning.previews import Preview
from pymc_theories.plots.bets_plot import MOST_PANELS
from pymc_theories.plots.ridges import prior_ridges
from pymc_theories.plots.style import theory_colors
from pymc_theories.report import extras, page, plain_verdict
from pymc_theories.report.blocks import Block, Paragraph, Section, Table, Verbatim, figure

_STATUSES = {
    "registered": "as registered",
    "changed": "changed",
    "unregistered": "not registered",
    "unchecked": "not checked",
}
_NO_DESIGN = (
    "The observations that each theory predicts, and the evidence to expect, are not shown. They "
    "need the theories and a design: a Study with placeholder outcomes, registered by the program "
    "that writes this page."
)


def write_registration(
    path: PathLike, name: str, book: Book, previews: Mapping[str, Preview], include: Any
) -> None:
    """Write all that has been registered, and what the studies to come may show."""
    included, added = extras.read(include), book.names("study")
    latest = audit_trail.standing(book.log)
    colors, (last, digest) = theory_colors(latest), audit_trail.digests(book.log)[-1]
    state = (
        f"The ledger already holds {quoted(added, 20)}."
        if added
        else "No study has been added yet."
    )
    opening: list[Block] = [
        Paragraph(_question(book) or "", is_strong=True),
        Paragraph(
            f"This is all that had been registered by {last['date']}. {state} A later report from "
            f"the same ledger lists the digest below, and shows any departure from this plan."
        ),
        Verbatim(digest),
    ]
    bets: list[Block] = []
    for theory, entry in latest.items():
        words = book.rationale(theory)
        share = entry.get("weight", 1) / sum(x.get("weight", 1) for x in latest.values())
        bets += [
            Verbatim(entry["statement"], colors[theory]),
            Paragraph(f"Version {entry['version']}. Prior probability {share:.3g}."),
            Paragraph(f"Authors: {words['authors']}" * bool(words["authors"])),
            Paragraph(f"Rationale: {words['rationale']}" * bool(words["rationale"])),
        ]
    plans, shown = [], [*included]
    for study in dict.fromkeys(x["study"] for x in book.entries("plan")):
        preview = previews.get(study, Preview())
        own = extras.read([x for x in (preview.overlap, preview.chances) if x is not None])
        gaps = preview.gaps or [_NO_DESIGN] * (not own and study not in added)
        parts: list[Block] = [
            *_plan(book, study),
            *(extras.section(*x, colors) for x in own),
            *map(Paragraph, gaps),
        ]
        if preview.bets is not None:
            caption = "Each theory's prior on the effects. A stem is a single value."
            drawn = preview.bets[:, :MOST_PANELS], "What each theory bets", colors
            parts.insert(0, figure(caption, prior_ridges, *drawn))
        plans.append(Section(f"Planned study: {study}", parts))
        shown += own
    sections: list[Block] = [
        Section("Registration", opening),
        Section("The bets", bets),
        *(plans or [Section("Planned studies", [Paragraph("No analysis has been registered.")])]),
        *(extras.section(*extra, colors) for extra in included),
        page.methods(extra.method for _, extra, _ in shown),
        Section("Appendix", [*_history(book), page.versions(provenance())]),
    ]
    page.write_sections(path, f"Registration: {name}", sections)


def _question(book: Book) -> str | None:
    return next((x["text"] for x in reversed(book.entries("question"))), None)


def _plan(book: Book, study: str) -> Iterator[Block]:
    plan = audit_trail.planned(book.log, study)
    rows = {
        ASPECTS[x]: plan[x]["text"] if x in plan else _STATUSES["unregistered"]
        for x in ASPECTS
        if x not in ("model", "theories", "weights")
    }
    yield Table(pd.DataFrame({"plan": rows}))
    if design := plan.get("specification"):
        yield Paragraph(
            f"The model, on a design of {design['observations']:,} observations in "
            f"{design['units']:,} unit{'s' * (design['units'] > 1)}:"
        )
        yield Verbatim(design["text"])
    yield Paragraph("The builder of the model, with its priors:")
    yield Verbatim(plan["model"]["text"])


def write_report(
    path: PathLike,
    name: str,
    book: Book,
    result: ComparisonSummary,
    include: Any,
    question: str | None,
    reference: str | None,
) -> None:
    """Write a comparison's report, with what was registered beside what was run."""
    found, asked = ledger_tables.findings(book), _question(book)
    lead = [Paragraph(_summary(found)), *_hindsight(book)]
    if asked and question not in (None, asked):
        lead.append(Paragraph(f"The question that was registered is another: {asked}"))
    if len(questions := book.entries("question")) > 1:
        lead.append(Paragraph(f"The question was first registered as: {questions[0]['text']}"))
    audit = Section("What was registered, and what was run", _audit(book, found))
    sections = page.comparison_sections(
        result, include, question or asked, lead, [audit], _history(book), reference
    )
    page.write_sections(path, f"Ledger: {name}", sections)


def _hindsight(book: Book) -> Iterator[Paragraph]:
    """Say in lay words which bets were not made blind, and the last result of those that were."""
    tallies = book.entries("tally")
    for name, seen in (late := _late(book, tallies[-1])).items():
        yield Paragraph(
            f"The bets of {name!r} that are scored here were not on record before "
            f"{quoted(seen, 20)}, so they may have been fitted to those data."
        )
    if late and (blind := [x for x in tallies if not _late(book, x)]):
        answer = plain_verdict.answer(theory_table(Totals(book.record(blind[-1]))))
        yield Paragraph(
            f"With only the bets that were on record beforehand, the result of "
            f"{quoted(blind[-1]['studies'], 20)} was as follows. {answer}"
        )


def _late(book: Book, tally: Mapping[str, Any]) -> dict[str, list[str]]:
    """Give each theory of a tally the studies for which it is post hoc, if there are any."""
    versions = tally["versions"].items()
    seen = {name: book.entries("theory", name=name)[i - 1]["post_hoc"] for name, i in versions}
    return {k: own for k, x in seen.items() if (own := [y for y in x if y in tally["studies"]])}


def _summary(found: list[Finding]) -> str:
    sentences = {
        "registered": "The analysis of {} is as registered.",
        "partly registered": "Only part of the analysis of {} was registered.",
        "unregistered": "The analysis of {} was not registered.",
        "changed": "The analysis of {} departs from its registration.",
    }
    studies: dict[str, list[str]] = {}
    for study in dict.fromkeys(x.study for x in found):
        status = audit_trail.overall([x for x in found if x.study == study])
        studies.setdefault(status, []).append(study)
    lines = [sentences[status].format(quoted(x, 20)) for status, x in studies.items()]
    if unchecked := [x.study for x in found if x.status == "unchecked"]:
        lines.append(f"The stopping rule could not be checked for {quoted(unchecked, 20)}.")
    return " ".join(lines)


def _audit(book: Book, found: list[Finding]) -> Iterator[Block]:
    for study in book.entries("study"):
        own = [x for x in found if x.study == study["name"]]
        rows = {
            ASPECTS[x.aspect]: (_STATUSES[x.status], x.registered, x.run)
            if x.aspect != "model"
            else (_STATUSES[x.status], "see below" * bool(x.registered), "see below")
            for x in own
        }
        table = pd.DataFrame(rows.values(), list(rows), ["status", "registered", "run"])
        [model] = (x for x in own if x.aspect == "model")
        blocks: list[Block] = [Paragraph(f"Added on {study['date']}."), Table(table)]
        if model.status == "changed":
            blocks += [Paragraph("The builder that was registered:"), Verbatim(model.registered)]
        blocks += [Paragraph("The builder that was run:"), Verbatim(model.run)]
        yield Section(study["name"], blocks)
    for entry in (
        x for x in book.entries("theory") if len(book.entries("theory", name=x["name"])) > 1
    ):
        seen = f", after {quoted(entry['post_hoc'], 20)}" * bool(entry["post_hoc"])
        title = f"Version {entry['version']} of {entry['name']!r}, from {entry['date']}{seen}"
        yield Section(title, [Verbatim(entry["statement"])])
    if len(untested := ledger_tables.untested(book)):
        yield Section("Predictions that no study has tested", [Table(untested)])


def _history(book: Book) -> Iterator[Block]:
    """List every entry that registered something, with the digest of all up to it."""
    digests = audit_trail.digests(book.log)
    rows = [
        (x["date"], _described(x), x.get("model", x).get("fingerprint", "")) for x, _ in digests
    ]
    table = pd.DataFrame(rows, range(1, len(rows) + 1), ["date", "registered", "fingerprint"])
    note = (
        "Each digest is the SHA-256 of the ledger's registering entries up to that one. A "
        "registration page belongs to this ledger if its digest is in this list. The dates come "
        "from the clocks of those who wrote the entries."
    )
    lines = "\n".join(f"{i} {digest}" for i, (_, digest) in enumerate(digests, 1))
    yield Section("The ledger's entries", [Table(table), Paragraph(note), Verbatim(lines)])


def _described(entry: Mapping[str, Any]) -> str:
    match entry["kind"]:
        case "theory":
            return f"version {entry['version']} of {entry['name']!r}"
        case "return":
            return f"return to version {entry['version']} of {entry['name']!r}"
        case "rationale":
            words = (
                f"{key} of {entry['name']!r}: {entry[key]}"
                for key in ("authors", "rationale")
                if entry[key]
            )
            return "; ".join(words)
        case "across":
            return f"pooling across studies: {entry['pooling_across']['text']}"
        case "question":
            return f"question: {entry['text']}"
    parts = [
        ASPECTS[x] if x == "model" else f"{ASPECTS[x]}: {entry[x]['text']}"
        for x in ASPECTS
        if x in entry
    ]
    return f"for {entry['study']!r}, {'; '.join(parts) or 'the design'}"
