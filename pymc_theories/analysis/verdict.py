"""A comparison's verdict in plain sentences, with all that qualifies it."""

import json
from collections.abc import Callable

import numpy as np
import pandas as pd

from pymc_theories.analysis.ranking import ranking_text
from pymc_theories.analysis.trajectories import influence_text
from pymc_theories.comparison.totals import Totals
from pymc_theories.errors import quoted


def verdict(totals: Totals, table: pd.DataFrame) -> list[str]:
    """Write the verdict, one statement an item."""
    return [ranking_text(table), *qualifications(totals, table, "{:.2f} nats".format)]


def qualifications(
    totals: Totals, table: pd.DataFrame, amount: Callable[[float], str]
) -> list[str]:
    """Write all that qualifies the ranking. `amount` words a log Bayes factor."""
    lines = [
        *_weights(totals, table),
        *_pooling(totals),
        *influence_text(totals, table, amount),
    ]
    stated = np.flatnonzero(totals.branches["flipped"] < 0)
    rows = np.unique(totals.rows(stated))
    others = rows[~np.isin(totals.fits["kind"][rows], ("exact", "estimate"))]
    if len(others):
        studies = dict.fromkeys(totals.units[i][0] for i in totals.fits["position"][others])
        lines.append(
            f"The totals are approximate: in {quoted(studies)} they rest on "
            f"{quoted(dict.fromkeys(totals.fits['method'][others].tolist()))}, whose distance from "
            "the evidence is not in the error bars."
        )
    if len(totals.doubts(stated)):
        lines.append(doubts_text(totals, stated))
    if totals.record.attrs["improper"]:
        lines.append(
            "A prior is improper, so only differences between the log evidences mean anything."
        )
    if untested := totals.effects[~totals.stated["tested"].any((0, 2))].tolist():
        lines.append(f"No study has yet tested the predictions on {quoted(untested)}.")
    for i in range(len(totals.studies)):
        lines += json.loads(totals.record[f"studies/{i}"].attrs.get("notes", "[]"))
    return list(dict.fromkeys(lines)) + json.loads(totals.record.attrs.get("notes", "[]"))


def _weights(totals: Totals, table: pd.DataFrame) -> list[str]:
    if not np.ptp(totals.weights) or table["probability"].isna().any():
        return []
    likeliest = table["probability"].idxmax()
    prior = totals.weights[totals.theories.get_loc(likeliest)] / totals.weights.sum()
    return [
        f"The theories have unequal prior weights. The most probable is {likeliest!r}, which went "
        f"from {prior:.3g} to {table['probability'].max():.3g}."
    ]


def _pooling(totals: Totals) -> list[str]:
    studies: dict[str, list[str]] = {}
    for i, name in enumerate(totals.studies):
        if (count := len(totals.labels[i])) > 1:
            pooling = totals.record[f"studies/{i}"].attrs["pooling"]
            studies.setdefault(pooling, []).append(f"{name!r} ({count} units)")
    parts = [f"{pooling} in {', '.join(names)}" for pooling, names in studies.items()]
    if len(totals.studies) > 1:
        across = totals.record.attrs["pooling"] or "independent"
        parts.append(f"{across} across the {len(totals.studies)} studies")
    return [f"Pooling: {'; '.join(parts)}."] if parts else []


def doubts_text(totals: Totals, branches: np.ndarray) -> str:
    """Say which fits are doubtful, and why."""
    found: dict[tuple[int, str], list[int]] = {}
    for branch in branches:
        for row in totals.doubts(np.array([branch])):
            key = totals.branches["theory"][branch], totals.fits["doubt"][row]
            found.setdefault(key, []).append(totals.fits["position"][row])
    lines = ["Some evidence is doubtful."]
    for (theory, doubt), positions in list(found.items())[:3]:
        more = f" and {len(set(positions)) - 1} more" * (len(set(positions)) > 1)
        lines.append(
            f"Under {totals.theories[theory]!r}, for {totals.place(positions[0])}{more}: "
            f"{doubt.rstrip('.')}."
        )
    return " ".join(lines) + f" {len(found) - 3} more are listed in .diagnostics." * (
        len(found) > 3
    )
