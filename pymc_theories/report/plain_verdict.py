"""The question and the verdict, in words that need no statistics."""

import numpy as np
import pandas as pd

from pymc_theories.analysis.ranking import BANDS, TIED, factor_words
from pymc_theories.display import table_caveat

_MOST_NAMED = 5
_GRADES = dict(zip(BANDS, ["weak", "moderate", "strong", "very strong"], strict=True))
"""Kass and Raftery's "positive" would be read as a direction."""
_WARNINGS = {
    "doubtful": "Do not rely on these figures yet: part of the computation failed its checks.",
    "approximate": "The figures here come from an approximation, whose error is not known.",
}


def default_question(names: pd.Index) -> str:
    """Ask which of the theories is the best."""
    if len(names) == 1:
        return f"How well does {names[0]!r} predict the data?"
    if len(names) > _MOST_NAMED:
        return f"Which of {len(names):,} theories best predicts the data?"
    *first, last = map(repr, names)
    best = "better" if len(names) == 2 else "best"
    return f"Which theory predicts the data {best}: {', '.join(first)} or {last}?"


def answer(table: pd.DataFrame) -> str:
    """Say which theory predicted the data best, and by how much, with any warning first."""
    note = table_caveat(table)
    return " ".join([*(text for key, text in _WARNINGS.items() if key in note), _ranking(table)])


def _ranking(table: pd.DataFrame) -> str:
    first, values = table.index[0], table["log_evidence"]
    if missing := table.index[values.isna()].tolist():
        return f"There is no verdict, since the evidence for {missing[0]!r} could not be computed."
    if values.iloc[0] == -np.inf:
        return f"The data are impossible under {'every theory' if len(table) > 1 else repr(first)}."
    if len(table) == 1:
        return (
            f"There is no verdict on {first!r}, since a theory can only be scored against a rival."
        )
    second, row = table.index[1], table.iloc[1]
    if np.isinf(row["log_bf"]):
        others = "every other theory" if len(table) > 2 else repr(second)
        return f"The data are possible under {first!r}, and impossible under {others}."
    if row["evidence_against"] == TIED:
        return (
            f"The result does not separate {first!r} from {second!r}: any difference between them "
            "is within the error of the computation."
        )
    rival = f"the runner-up, {second!r}" if len(table) > 2 else repr(second)
    grade = _GRADES[row["evidence_against"]]
    return (
        f"The data are {factor_words(-row['log_bf'])} times as probable under {first!r} as under "
        f"{rival}. That is {grade} evidence"
        f"{', too little to choose between them' * (grade == 'weak')}."
    )


def reading(table: pd.DataFrame, weights: pd.Series) -> str:
    """Say how far the data should move a reader's belief, and what they cannot show."""
    if len(table) == 1 or table["probability"].isna().any():
        return ""
    likeliest = table["probability"].idxmax()
    start = "the weights stated for them" if np.ptp(weights) else "equal chances"
    before, after = weights[likeliest] / weights.sum(), table["probability"].max()
    overturned = (
        f" It ends as the most probable, though {table.index[0]!r} predicted the data no worse."
    )
    return (
        f"If the theories start with {start}, the data take {likeliest!r} from a probability of "
        f"{_percent(before)} to {_percent(after)}.{overturned * (likeliest != table.index[0])} "
        "This ranks only the theories that were entered: the best of them may still be wrong."
    )


def _percent(share: float) -> str:
    if share > 0.999:
        return "over 99.9%"
    return f"{100 * share:.{3 if share >= 0.1 else 2}g}%" if share >= 0.001 else "under 0.1%"
