"""One proportion, against a given value."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import logit

from pymc_theories.paradigms.answers import Answers
from pymc_theories.paradigms.arguments import check_finite, check_labels, check_positive
from pymc_theories.paradigms.paradigm import Parameter, Values
from pymc_theories.paradigms.rivals import null_and_effect
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.predictions import Exactly, Present
from pymc_theories.theory.theory import Theory

_EFFECT = "log_odds_ratio"


@dataclass(frozen=True, kw_only=True)
class Proportion(Answers):
    """The default Bayesian test of a proportion ``p``, from single trials or from counts.

    The effect is ``log_odds_ratio`` = logit(``p``) - logit(`baseline`), with the prior
    Logistic(0, `scale`), as in BayesFactor.

    Parameters
    ----------
    response : str
        The column of answers (1 for a success), or of counts of successes.
    trials : str, optional
        The column of totals, if `response` holds counts.
    labels : pair of labels, optional
        What single trials call a success and a failure, such as ``("heads", "tails")``.
    baseline : float
        The proportion under the null.
    scale : float
    priors : mapping, optional
        A prior for ``log_odds_ratio``; or one for ``p``, such as JASP's ``pm.Beta.dist(1, 1)``.
        Then ``p`` is the effect, and ``Absent()`` needs ``Study(null={"p": baseline})``.

    Examples
    --------
    >>> import pandas as pd
    >>> peas = pd.DataFrame({"tall": [682], "plants": [925]})
    >>> Proportion(response="tall", trials="plants", baseline=0.75)(peas).free_RVs
    [log_odds_ratio]
    """

    labels: Sequence[Hashable] | None = None
    baseline: float = 0.5
    scale: float = 0.5

    def __post_init__(self) -> None:
        check_positive(scale=self.scale)
        check_finite(baseline=self.baseline)
        if not 0 < self.baseline < 1:
            raise ValueError(f"baseline must lie strictly between 0 and 1, not {self.baseline!r}.")
        if self.labels is not None:
            check_labels("labels", self.labels, 2, 2)
            if self.trials is not None:
                raise ValueError("Give labels for single trials, or trials for counts.")

    def theories(self) -> list[Theory]:
        """List ``"null"`` and the two-sided ``"effect"``, with equal weights."""
        if "p" not in self.priors:
            return null_and_effect(_EFFECT)
        return [Theory("null", {"p": Exactly(self.baseline)}), Theory("effect", {"p": Present()})]

    def _observed(self, table: Table) -> np.ndarray:
        if self.labels is not None:
            return 1 - table.codes(self.response, self.labels, "labels")
        if self.trials is None:
            hint = "For other words, give labels=; for counts, name the column of totals: trials=."
            return table.answers(self.response, hint)
        return super()._observed(table)

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        if "p" in self.priors:
            return {"p": Parameter(self.priors["p"], limits=(0, 1))}
        return {_EFFECT: Parameter(pm.Logistic.dist(0, self.scale))}

    def _log_odds(self, values: Values) -> TensorVariable:
        if _EFFECT in values:
            return logit(self.baseline) + values[_EFFECT]
        return pt.log(values["p"]) - pt.log1p(-values["p"])

    def _derived(self, values: Values) -> Values:
        return {} if "p" in values else {"p": pt.sigmoid(self._log_odds(values))}

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        return self._with_log_odds(table, self._log_odds(values))

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        drawn = super()._redraw(table, values, rng)
        if self.labels is None:
            return drawn
        return {self.response: [self.labels[1 - x] for x in drawn[self.response]]}
