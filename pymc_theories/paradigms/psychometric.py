"""Psychometric functions, with effects of condition on bias and sensitivity."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.errors import check_choice
from pymc_theories.paradigms.answers import TwoAnswers, level_prior
from pymc_theories.paradigms.arguments import check_labels, check_range
from pymc_theories.paradigms.paradigm import Parameter, Values, after_baseline, probit_log_odds
from pymc_theories.paradigms.rivals import subsets
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory


@dataclass(frozen=True, kw_only=True)
class Curves(TwoAnswers):
    """A curve over stimulus levels in each condition. The first condition is the baseline."""

    level: str = "level"
    condition: str | None = "condition"
    conditions: Sequence[Hashable] = (0, 1)
    alternatives: int | None = None
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_labels("conditions", self.conditions, 2)
        if self.alternatives is not None and self.alternatives not in range(2, 10**6):
            raise ValueError(f"alternatives must be 2 or more, not {self.alternatives!r}.")
        if self.span is not None:
            check_range("span", self.span)

    def _changes(self, **sds: float) -> dict[str, Parameter]:
        """Describe the effects of condition, given the SDs of their priors."""
        if self.condition is None:
            return {}
        dim, labels = "condition" if len(self.conditions) > 2 else None, self.conditions[1:]
        return {name: Parameter(pm.Normal.dist(0, sd), dim, labels) for name, sd in sds.items()}

    def _change(self, table: Table, change: TensorVariable) -> TensorVariable:
        """Give each row its condition's change."""
        return after_baseline(change)[table.codes(self.condition, self.conditions, "conditions")]

    def _changing(self, *effects: str) -> list[Theory]:
        if self.condition is None:
            raise ValueError("One curve has no conventional rivals. Name a column: condition=.")
        return subsets(effects)


@dataclass(frozen=True, kw_only=True)
class Psychometric(Curves):
    """A psychometric function for a yes/no or forced-choice task.

    The curve is ``F(exp(sensitivity + sensitivity_change) * (level - bias - bias_change))``, where
    the changes are 0 in the first condition. With m the middle of the levels' span and s a quarter
    of its width, the priors are

    ====================== ================== ==================================================
    ``bias``               Normal(m, s)       the level at the curve's midpoint
    ``sensitivity``        Normal(-log s, 1)  the log of the slope
    ``bias_change``        Normal(0, s / 2)   a vector if there are more than two conditions
    ``sensitivity_change`` Normal(0, 0.5)     likewise
    ``lapse``              Beta(1, 19)        the share of trials that are answered at random
    ====================== ================== ==================================================

    Parameters
    ----------
    level, response : str
        The columns of stimulus levels and of answers (1 for yes, or for correct).
    trials : str, optional
        The column of totals, if `response` holds counts.
    condition : str or None
        The column of conditions. None fits one curve, with no changes.
    conditions : sequence
        Its labels, with the baseline first.
    link : {"logistic", "probit"}
    alternatives : int, optional
        For forced choice among this many, so that the curve rises from chance. By default yes/no.
    lapses : bool
        Whether the model has a ``lapse``.
    span : (float, float), optional
        The range of levels that places the priors; by default the table's own. Give it when levels
        were chosen adaptively, or differ between units that share a parameter.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.

    Examples
    --------
    >>> import pandas as pd
    >>> counts = pd.DataFrame({"level": [-1, 0, 1], "yes": [2, 9, 17], "n": 20})
    >>> Psychometric(response="yes", trials="n", condition=None)(counts).free_RVs
    [bias, sensitivity]
    """

    link: Literal["logistic", "probit"] = "logistic"

    def __post_init__(self) -> None:
        check_choice("link", self.link, ("logistic", "probit"))
        super().__post_init__()

    def theories(self) -> list[Theory]:
        """List each subset of ``bias_change`` and ``sensitivity_change``, with equal weights."""
        return self._changing("bias_change", "sensitivity_change")

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        middle, scale = level_prior(table, self.level, self.span)
        return {
            "bias": Parameter(pm.Normal.dist(middle, scale)),
            "sensitivity": Parameter(pm.Normal.dist(-np.log(scale), 1)),
            **self._changes(bias_change=scale / 2, sensitivity_change=0.5),
            **self._lapse(),
        }

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        bias, sensitivity = values["bias"], values["sensitivity"]
        if self.condition is None:
            slope = pt.exp(sensitivity)
        else:
            codes = table.codes(self.condition, self.conditions, "conditions")
            bias = (bias + after_baseline(values["bias_change"]))[codes]
            slope = pt.exp(sensitivity + after_baseline(values["sensitivity_change"]))[codes]
        z = slope * (table.numbers(self.level) - bias)
        log_odds = z if self.link == "logistic" else probit_log_odds(z)
        chance = 1 / (self.alternatives or 2)
        if self.alternatives is not None:
            # The log odds of chance + (1 - chance) F.
            log_odds = pt.softplus(log_odds - np.log(chance)) + np.log(chance / (1 - chance))
        return self._answers(table, values, log_odds, chance)
