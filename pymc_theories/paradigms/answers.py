"""Paradigms whose outcome is one of two answers, as single trials or as counts."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values
from pymc_theories.paradigms.table import Table


@dataclass(frozen=True, kw_only=True)
class Answers(Paradigm):
    """A paradigm with a column of answers, which are counts if a column of `trials` is named."""

    response: str = "response"
    trials: str | None = None

    @property
    def _outcome(self) -> str:
        return self.response

    def _observed(self, table: Table) -> np.ndarray:
        if self.trials is None:
            return table.answers(self.response, "For counts, name the column of totals: trials=.")
        counts = table.counts(self.response)
        within = counts <= table.counts(self.trials)
        table.require(self.response, within, f"That is more than the row's {self.trials!r}.")
        return counts

    def _with_log_odds(self, table: Table, log_odds: TensorVariable) -> TensorVariable:
        if self.trials is None:
            return pm.Bernoulli.dist(logit_p=log_odds, shape=len(table))
        return pm.Binomial.dist(table.counts(self.trials), logit_p=log_odds, shape=len(table))


@dataclass(frozen=True, kw_only=True)
class TwoAnswers(Answers):
    """Answers of an observer, who may have lapses."""

    lapses: bool = False

    def _lapse(self) -> dict[str, Parameter]:
        return {"lapse": Parameter(pm.Beta.dist(1, 19))} if self.lapses else {}

    def _answers(
        self, table: Table, values: Values, log_odds: TensorVariable, chance: float = 0.5
    ) -> TensorVariable:
        """Give the answers' distribution. A lapse gives the answer 1 with this `chance`."""
        if self.lapses:
            lapse = values["lapse"]
            yes = lapse * chance + (1 - lapse) * pt.sigmoid(log_odds)
            no = lapse * (1 - chance) + (1 - lapse) * pt.sigmoid(-log_odds)
            log_odds = pt.log(yes) - pt.log(no)
        return self._with_log_odds(table, log_odds)


def level_prior(
    table: Table, column: str, span: tuple[float, float] | None, in_logs: bool = False
) -> tuple[float, float]:
    """Find the middle of the levels' span and a quarter of its width, which place the priors."""
    if span is None:
        levels = table.numbers(column)
        if len(np.unique(levels)) < 2:
            held = "fewer than two levels above zero" if in_logs else "one value only"
            raise ValueError(
                f"The column {column!r} has {held}, which cannot place the priors. "
                "Give span=(lowest level, highest level)."
            )
        span = levels.min(), levels.max()
    low, high = np.log(span) if in_logs else span
    return (low + high) / 2, (high - low) / 4
