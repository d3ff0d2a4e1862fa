"""Rank theories, or families of them, and put the ranking into words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.analysis.probabilities import posterior_probabilities
from pymc_theories.analysis.random_effects import read_families
from pymc_theories.comparison.totals import Total, Totals

BANDS = {
    "not worth more than a bare mention": 0.0,
    "positive": 1.0,
    "strong": 3.0,
    "very strong": 5.0,
}
"""The log Bayes factor at which each of Kass & Raftery's (1995) grades begins."""
TIED = "within numerical error"
_LARGE_NUMBERS = {"million": 1e6, "billion": 1e9, "trillion": 1e12}


def strength(gap: Total) -> str:
    """Grade the evidence of a gap between two totals."""
    if np.isnan(gap.value):
        return "unknown"
    if not abs(gap.value) > 2 * gap.se:
        return TIED
    return [grade for grade, least in BANDS.items() if abs(gap.value) >= least][-1]


def rank(totals: Sequence[Total], index: pd.Index, log_prior: Any = 0.0) -> pd.DataFrame:
    """Set independent totals against the best, in the order given."""
    values, errors = np.array([(total.value, total.se) for total in totals]).T
    best = min(range(len(totals)), key=lambda i: (np.isnan(values[i]), -values[i], str(index[i])))
    gaps = [total - totals[best] for total in totals]
    probabilities: Any = np.full((2, len(totals)), np.nan)
    if np.isfinite(values.max()):
        probabilities = posterior_probabilities(values, errors, log_prior)
    columns = {
        "log_evidence": values,
        "se": errors,
        "log_bf": [gap.value for gap in gaps],
        "log_bf_se": [gap.se for gap in gaps],
        "probability": probabilities[0],
        "probability_se": probabilities[1],
        "evidence_against": ["best" if i == best else strength(gap) for i, gap in enumerate(gaps)],
    }
    return pd.DataFrame(columns, index)


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by evidence. Names break ties, so that the order given does not matter."""
    return table.sort_index(key=lambda x: x.map(str)).sort_values(
        "log_evidence", ascending=False, kind="stable"
    )


def theory_table(totals: Totals) -> pd.DataFrame:
    """Rank the theories, with the split into accuracy and complexity."""
    branches = [totals.branches_of(i) for i in range(len(totals.theories))]
    table = rank([totals.total(own) for own in branches], totals.theories, np.log(totals.weights))
    accuracy, errors = np.array([_accuracy(totals, i) for i in range(len(branches))]).T
    with np.errstate(invalid="ignore"):
        complexity = accuracy - table["log_evidence"].to_numpy()
    table = table.assign(accuracy=accuracy, accuracy_se=errors, complexity=complexity)
    return best_first(_labelled(table, totals, branches))


def _accuracy(totals: Totals, theory: int) -> tuple[float, float]:
    rows, shares = totals.shares(theory)
    rows, shares = rows[shares > 0], shares[shares > 0]
    own = totals.fits["accuracy"][rows].sum(1)
    errors = totals.fits["accuracy_se"][rows]
    # Coupled units share their draws, so their errors may all point one way.
    coupled = totals.fits["coupled"][rows]
    spread = np.hypot((errors * coupled).sum(1), np.linalg.norm(errors * ~coupled, axis=1))
    if len(rows) > 1 and np.isfinite(own).all():
        # The branches' probabilities have errors too, which count where their accuracies differ.
        branches = totals.branches_of(theory)[totals.shares(theory)[1] > 0]
        se = np.array([totals.total(branches[[i]]).se for i in range(len(branches))])
        spread = np.hypot(spread, se * (own - shares @ own))
    return shares @ own, shares @ spread


def _labelled(table: pd.DataFrame, totals: Totals, branches: Sequence[np.ndarray]) -> pd.DataFrame:
    return table.assign(
        kind=[totals.kind(own) for own in branches],
        doubtful=[bool(len(totals.doubts(own))) for own in branches],
    )


def family_table(totals: Totals, families: Mapping[Any, Iterable[str]]) -> pd.DataFrame:
    """Rank families. Each starts with the same probability, split by its theories' weights."""
    groups = read_families(families, totals.theories)
    members = [np.flatnonzero(column).tolist() for column in groups.to_numpy().T]
    branches = [np.concatenate([totals.branches_of(i) for i in own]) for own in members]
    sums = [
        totals.total(
            b, np.log(totals.weights[totals.branches["theory"][b]] / totals.weights[m].sum())
        )
        for b, m in zip(branches, members, strict=True)
    ]
    return best_first(_labelled(rank(sums, groups.columns), totals, branches))


def factor_text(log_bf: float) -> str:
    """Write a Bayes factor, however large or small."""
    if np.isnan(log_bf):
        return "n/a"
    if log_bf < 0:
        return "0" if np.isinf(log_bf) else f"1 / {factor_text(-log_bf)}"
    if np.isinf(log_bf):
        return "infinity"
    if log_bf < np.log(1e5):
        return f"{np.exp(log_bf):,.0f}" if log_bf > np.log(999) else f"{np.exp(log_bf):.3g}"
    power, rest = divmod(log_bf / np.log(10), 1)
    return f"{min(10**rest, 9.9):.1f}e{power:.0f}"


def factor_words(log_bf: float) -> str:
    """Write a factor of one or more as a newspaper would."""
    if log_bf >= np.log(1e15):
        return "more than 1,000 trillion"
    if (factor := np.exp(log_bf)) < 999:
        return f"{factor:.3g}"
    factor = float(f"{factor:.2g}")
    for word, size in reversed(_LARGE_NUMBERS.items()):
        if factor >= size:
            return f"{factor / size:,g} {word}"
    return f"{factor:,.0f}"


def ranking_text(table: pd.DataFrame) -> str:
    """Say which is best, and by how much."""
    first, value = table.index[0], table["log_evidence"].iloc[0]
    if missing := table.index[table["log_evidence"].isna()].tolist():
        return f"There is no ranking, since {missing[0]!r} has no estimate."
    if value == -np.inf:
        return "The data are impossible under every theory."
    if len(table) == 1:
        return (
            f"{first!r} has a log evidence of {value:.3f} ± {table['se'].iloc[0]:.2g}, and no "
            "rival."
        )
    second, row = table.index[1], table.iloc[1]
    gap = f"{abs(row['log_bf']):.2f} ± {row['log_bf_se']:.2g} nats"
    if row["evidence_against"] == TIED:
        return f"{first!r} and {second!r} tie: their gap of {gap} is {TIED}."
    if np.isinf(row["log_bf"]):
        return f"The data favour {first!r}, and are impossible under every other theory."
    return (
        f"The data favour {first!r} over {'the runner-up, ' * (len(table) > 2)}{second!r}"
        f"{',' * (len(table) > 2)} by {gap}, a Bayes factor of {factor_text(-row['log_bf'])}. "
        f"On Kass and Raftery's scale that evidence is {row['evidence_against']}."
    )
