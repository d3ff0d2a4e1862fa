"""A ledger's log as tables."""

import pandas as pd

from pymc_theories.comparison.ledger import audit_trail
from pymc_theories.comparison.ledger.audit_trail import ASPECTS, Finding
from pymc_theories.comparison.ledger.book import Book


def findings(book: Book) -> list[Finding]:
    """Audit the comparison as it now stands."""
    return [
        x for tally in book.entries("tally")[-1:] for x in audit_trail.findings(book.log, tally)
    ]


def audit(book: Book) -> pd.DataFrame:
    """Give a row to each part of each study's analysis."""
    columns = ["study", "aspect", "status", "registered", "run"]
    return pd.DataFrame(map(vars, findings(book)), columns=columns).set_index(columns[:2])


def studies(book: Book) -> pd.DataFrame:
    """Give a row to each study, with the status of each part of its analysis."""
    found, rows = findings(book), []
    for entry in book.entries("study"):
        own = [x for x in found if x.study == entry["name"]]
        row = {"study": entry["name"], **{x: entry[x] for x in ("date", "units", "pooling")}}
        row |= dict.fromkeys(ASPECTS, "") | {x.aspect: x.status for x in own}
        departures = " ".join(x.sentence() for x in own if x.status == "changed")
        rows.append(row | {"analysis": audit_trail.overall(own), "departures": departures})
    columns = ["study", "date", "units", "pooling", "analysis", *ASPECTS, "departures"]
    return pd.DataFrame(rows, columns=columns).set_index("study")


def untested(book: Book) -> pd.DataFrame:
    """List the predictions of each theory's latest version that no study has tested."""
    rows = [
        (name, effect, prediction)
        for name, latest in audit_trail.standing(book.log).items()
        for effect, prediction in latest["predictions"].items()
        if not any(
            tally["versions"].get(name) == latest["version"] and [name, effect] in tally["tested"]
            for tally in book.entries("tally")
        )
    ]
    return pd.DataFrame(rows, columns=["theory", "effect", "prediction"]).set_index(
        ["theory", "effect"]
    )
