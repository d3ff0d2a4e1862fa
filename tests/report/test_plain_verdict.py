"""The lead of a report is true in every case."""

import numpy as np
import pandas as pd
import pytest

from pymc_theories.analysis.ranking import best_first, rank
from pymc_theories.comparison.totals import Total
from pymc_theories.report.plain_verdict import answer, default_question, reading


def table(*evidence, weights=1.0, kind="estimate", doubtful=False):
    errors = 0.01 * np.eye(len(evidence))
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = [*map(Total, np.log(evidence), errors, strict=True)]
        ranked = rank(totals, pd.Index([*"abc"[: len(totals)]]), np.log(weights))
    return best_first(ranked.assign(kind=kind, doubtful=doubtful))


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (table(1, 12), "are 12 times as probable under 'b' as under 'a'. That is moderate"),
        (table(1, 3e9, 1e2), "3.0 × 10^7 times as probable under 'b' as under the runner-up, 'c'"),
        (table(2, 1), "weak evidence, too little to choose"),
        (table(1, 1.01), "does not separate 'b' from 'a'"),
        (table(1), "no verdict on 'a'"),
        (table(0, 1), "possible under 'b', and impossible under 'a'"),
        (table(0, 0), "impossible under every theory"),
        (table(1, np.nan), "evidence for 'b' could not be computed"),
        (table(1, 12, doubtful=True), "Do not rely on these figures"),
        (table(1, 12, kind="approximate"), "come from an approximation"),
    ],
)
def test_the_answer(found, words):
    assert words in answer(found)


def test_weights_can_overturn_the_evidence():
    weights = pd.Series({"a": 9.0, "b": 1.0})
    text = reading(table(1, 3, weights=weights.to_numpy()), weights)
    assert "take 'a' from a probability of 90% to 75%. That makes it the most probable" in text
    assert "from a probability of 50% to over 99.9%" in reading(table(1, 1e9), weights**0)
    assert reading(table(0, 0), weights) == ""


def test_a_question_names_only_a_few_theories():
    assert default_question(pd.Index([*"abc"])).endswith("best: 'a', 'b' or 'c'?")
    assert "1,000 theories" in default_question(pd.RangeIndex(1000))
