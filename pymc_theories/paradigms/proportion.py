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
from pymc_theories.paradigms.paradigm import Parameter, Values, draw
from pymc_theories.paradigms.rivals import null_and_effect
from pymc_theories.paradigms.stretched_beta import StretchedBeta
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory

_ODDS, _DIFFERENCE = "log_odds_ratio", "difference"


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
        A prior for ``log_odds_ratio``; or a beta for ``p``, such as JASP's ``pm.Beta.dist(1, 1)``.
        The effect is then ``difference`` = ``p`` - `baseline`.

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
        if "p" in self.priors and (len(self.priors) > 1 or not _is_beta(self.priors["p"])):
            raise ValueError(
                "priors takes one pm.Beta.dist(a, b) for 'p', or else any prior for "
                f"{_ODDS!r}, not {dict(self.priors)}."
            )

    def theories(self) -> list[Theory]:
        """List ``"null"`` and the two-sided ``"effect"``, with equal weights."""
        return null_and_effect(_DIFFERENCE if "p" in self.priors else _ODDS)

    def _observed(self, table: Table) -> np.ndarray:
        if self.trials is not None:
            return super()._observed(table)
        if self.labels is not None:
            answers = 1 - table.codes(self.response, self.labels, "labels")
        else:
            hint = "For other words, give labels=; for counts, name the column of totals: trials=."
            answers = table.answers(self.response, hint)
        if len(answers) == 2 and answers.sum() == 1 and (found := table.frequencies(self.response)):
            raise ValueError(
                f"The two answers in {self.response!r} have one row each, and {found[0]!r} "
                "seems to count them. Give the successes as response= and their total as trials=; "
                "if the rows are single trials, drop that column."
            )
        return answers

    def _priors(self) -> Mapping[str, TensorVariable]:
        return {} if "p" in self.priors else self.priors

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        if "p" not in self.priors:
            return {_ODDS: Parameter(pm.Logistic.dist(0, self.scale))}
        # Were p itself the effect, Absent() and Positive() would refer to 0 and not the baseline.
        beta, limits = self.priors["p"].owner, (-self.baseline, 1 - self.baseline)
        a, b = (draw(x) for x in beta.op.dist_params(beta))
        return {_DIFFERENCE: Parameter(StretchedBeta.dist(a, b, *limits), limits=limits)}

    def _log_odds(self, values: Values) -> TensorVariable:
        if _ODDS in values:
            return logit(self.baseline) + values[_ODDS]
        difference = values[_DIFFERENCE]
        return pt.log(self.baseline + difference) - pt.log((1 - self.baseline) - difference)

    def _derived(self, values: Values) -> Values:
        if _ODDS in values:
            return {"p": pt.sigmoid(self._log_odds(values))}
        return {"p": self.baseline + values[_DIFFERENCE]}

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        return self._with_log_odds(table, self._log_odds(values))

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        drawn = super()._redraw(table, values, rng)
        if self.labels is None:
            return drawn
        return {self.response: [self.labels[1 - x] for x in drawn[self.response]]}


def _is_beta(prior: Any) -> bool:
    is_beta = isinstance(getattr(getattr(prior, "owner", None), "op", None), pm.Beta)
    return is_beta and not prior.ndim
