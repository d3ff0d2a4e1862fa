"""How an observer uses two cues to one quantity."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.errors import check_choice
from pymc_theories.paradigms.answers import TwoAnswers, level_prior
from pymc_theories.paradigms.arguments import check_labelled_column, check_labels, check_range
from pymc_theories.paradigms.paradigm import Parameter, Values, probit_log_odds
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory

_RULES: tuple[Any, ...] = "weighted", "best", "switching"


@dataclass(frozen=True, kw_only=True)
class CueCombination(TwoAnswers):
    """Two-interval discrimination with either of two cues, or with both (Ernst & Banks 2002).

    Each cue has a noise, named after it, as in ``visual_noise``. It is the SD in one interval, and
    its prior is LogNormal(log s, 1), where s is a quarter of the levels' span. The rules are rival
    mechanisms with the same parameters, for ``Theory(name, model=CueCombination(rule=...))``.

    Parameters
    ----------
    rule : {"weighted", "best", "switching"}
        Given both cues, the observer averages them by their reliabilities; uses only the more
        reliable; or picks one on each trial, with chances in the ratio of their reliabilities.
    level : str
        The column of the comparison's size minus the standard's.
    response : str
        The column of answers: 1 if the comparison seemed the greater.
    trials : str, optional
        The column of totals, if `response` holds counts.
    cue : str
        The column that says which cues were shown.
    cues : (str, str, str)
        Its labels for the first cue alone, the second alone, and both.
    conflict : str or None
        The column of the first cue's value minus the second's in the standard, whose size is
        midway between them. None if the cues always agree.
    degradation : str, optional
        A column of conditions that change the first cue's noise, which is then a vector.
    degradations : sequence, optional
        Its labels.
    lapses : bool
        Whether the model has a ``lapse`` ~ Beta(1, 19): the share of trials answered at random.
    span : (float, float), optional
        The range of levels that places the priors; by default the table's own.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    rule: Literal["weighted", "best", "switching"]
    level: str = "level"
    cue: str = "cue"
    cues: Sequence[str] = ("visual", "haptic", "both")
    conflict: str | None = "conflict"
    degradation: str | None = None
    degradations: Sequence[Hashable] = ()
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, _RULES)
        check_labels("cues", self.cues, 3, 3)
        check_labelled_column("degradation", self.degradation, self.degradations, 1)
        if self.span is not None:
            check_range("span", self.span)

    def theories(self) -> list[Theory]:
        """List the three rules, each with its own model and all with equal weights."""
        return [Theory(rule, model=replace(self, rule=rule)) for rule in _RULES]

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        prior = pm.LogNormal.dist(np.log(level_prior(table, self.level, self.span)[1]), 1)
        dim = "degradation" if self.degradation else None
        return {
            f"{self.cues[0]}_noise": Parameter(prior, dim, self.degradations),
            f"{self.cues[1]}_noise": Parameter(prior),
        } | self._lapse()

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        shown, level = table.codes(self.cue, self.cues, "cues"), table.numbers(self.level)
        first, second = (values[f"{cue}_noise"] ** 2 for cue in self.cues[:2])
        if self.degradation is not None:
            codes = np.zeros(len(table), np.int64)
            codes[shown != 1] = table[shown != 1].codes(
                self.degradation, self.degradations, "degradations"
            )
            first = first[codes]
        conflict = np.zeros(len(table))
        if self.conflict is not None:
            conflict[shown == 2] = table[shown == 2].numbers(self.conflict)

        def log_odds(weight: TensorVariable | float) -> TensorVariable:
            """Judge by an average that gives the first cue this weight."""
            variance = weight**2 * first + (1 - weight) ** 2 * second
            return probit_log_odds((level - (weight - 0.5) * conflict) / pt.sqrt(2 * variance))

        given_both = first < second if self.rule == "best" else second / (first + second)
        weight = pt.switch(shown == 2, given_both, 1.0 * (shown == 0))
        if self.rule != "switching":
            return self._answers(table, values, log_odds(weight))
        by_first, by_second = log_odds(1.0), log_odds(0.0)
        share = pt.log(second / first)  # The log odds of picking the first cue.

        def log_chance(sign: int) -> TensorVariable:
            """Mix the chances of one answer, up to a factor that both answers share."""
            one, other = (-pt.softplus(-sign * x) for x in (by_first, by_second))
            return other + pt.softplus(share + one - other)

        mixed = log_chance(1) - log_chance(-1)
        alone = pt.switch(shown == 0, by_first, by_second)
        return self._answers(table, values, pt.switch(shown == 2, mixed, alone))
