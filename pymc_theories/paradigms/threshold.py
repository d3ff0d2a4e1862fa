"""Psychometric functions by their threshold and width."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from pymc_theories.errors import check_choice
from pymc_theories.paradigms.answers import level_prior
from pymc_theories.paradigms.paradigm import Parameter, Values, log_sum, probit_log_odds
from pymc_theories.paradigms.psychometric import Curves
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory

_QUANTILES = np.array([0.05, 0.5, 0.95])
"""The sigmoid's heights at the start of the width, at the threshold, and at the width's end."""
_FAR = 30.0
"""Beyond this a Gumbel sigmoid's log odds are z, or exp(z), to rounding."""
_OVERFLOW = 600.0


def _gumbel_log_odds(z: TensorVariable) -> TensorVariable:
    """Give the log odds of ``1 - exp(-exp(z))``."""
    hazard = pt.exp(pt.clip(z, -_FAR, _OVERFLOW))
    return pt.switch(z < -_FAR, z, hazard + pt.log(-pt.expm1(-hazard)))


_SIGMOIDS: dict[str, tuple[Callable[[Any], Any], np.ndarray]] = {
    "normal": (probit_log_odds, special.ndtri(_QUANTILES)),
    "logistic": (lambda z: z, special.logit(_QUANTILES)),
    "gumbel": (_gumbel_log_odds, np.log(-np.log1p(-_QUANTILES))),
    "reverse_gumbel": (lambda z: -_gumbel_log_odds(-z), -np.log(-np.log(_QUANTILES))),
}
"""Each standard sigmoid's log odds, and where it reaches the quantiles."""


@dataclass(frozen=True, kw_only=True)
class Threshold(Curves):
    """A psychometric function with the parameters of psignifit 4.

    The chance of the answer 1 is ``guess + (1 - lapse - guess) * S(level)``. The sigmoid S is 0.5
    at the ``threshold``, and rises from 0.05 to 0.95 over the ``width``. With m the middle of the
    levels' span on the axis, and s a quarter of that span, the priors are

    ==================== ==================== ===================================================
    ``threshold``        Normal(m, s)         LogNormal(m, s) on a log axis, in the levels' unit
    ``width``            LogNormal(log 2s, 1) a distance on the axis, so in natural logs on a log
                                              axis
    ``threshold_change`` Normal(0, s / 2)     a distance on the axis from the first condition
    ``width_change``     Normal(0, 0.5)       the log of the ratio to the first condition's width
    ``lapse``            Beta(1, 10)          how far the upper asymptote lies below 1
    ``guess``            Beta(1, 10)          the lower asymptote of a yes/no task
    ==================== ==================== ===================================================

    Parameters
    ----------
    level, response, trials, condition, conditions, span, priors
        As for `Psychometric`.
    sigmoid : {"normal", "logistic", "gumbel", "reverse_gumbel"}
        On a log axis, ``"gumbel"`` is the Weibull function.
    axis : {"linear", "log"}
        On a log axis the level 0 is a blank: S is 0 there, and it is no part of the span.
    alternatives : int, optional
        For forced choice among this many, which fixes the lower asymptote. By default yes/no.
    lapses : bool
        Whether the model has a ``lapse``.
    equal_asymptotes : bool
        For yes/no, whether the lower asymptote is ``lapse`` too, in place of a ``guess``.

    References
    ----------
    Schütt, Harmeling, Macke & Wichmann (2016). Painfree and accurate Bayesian estimation of
    psychometric functions for (potentially) overdispersed data. Vision Research 122.

    Examples
    --------
    >>> import pandas as pd
    >>> seen = pd.DataFrame({"level": [0, 0.01, 0.02, 0.04], "response": [1, 4, 12, 19], "n": 20})
    >>> Threshold(trials="n", sigmoid="gumbel", axis="log", condition=None)(seen).free_RVs
    [threshold, width, lapse, guess]
    """

    sigmoid: Literal["normal", "logistic", "gumbel", "reverse_gumbel"] = "normal"
    axis: Literal["linear", "log"] = "linear"
    lapses: bool = True
    equal_asymptotes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigmoid == "weibull":  # type: ignore[comparison-overlap]
            raise ValueError("For a Weibull function, give sigmoid='gumbel' and axis='log'.")
        check_choice("sigmoid", self.sigmoid, list(_SIGMOIDS))
        check_choice("axis", self.axis, ("linear", "log"))
        if self.equal_asymptotes and (self.alternatives is not None or not self.lapses):
            raise ValueError("equal_asymptotes serves a yes/no task with lapses. Leave it out.")
        if self.axis == "log" and self.span is not None and self.span[0] <= 0:
            raise ValueError(f"On a log axis, span must lie above zero, not at {self.span!r}.")

    def theories(self) -> list[Theory]:
        """List each subset of ``threshold_change`` and ``width_change``, with equal weights."""
        return self._changing("threshold_change", "width_change")

    def _blanks(self, table: Table) -> np.ndarray:
        levels = table.numbers(self.level)
        if self.axis == "linear":
            return np.zeros(len(table), bool)
        remedy = (
            "A log axis takes levels of 0 or more. If these are logs already, use a linear one."
        )
        table.require(self.level, levels >= 0, remedy)
        return levels == 0

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        is_log, shown = self.axis == "log", table[~self._blanks(table)]
        middle, scale = level_prior(shown, self.level, self.span, is_log)
        family, positive = pm.LogNormal if is_log else pm.Normal, (0, np.inf)
        lowest = 0 if is_log else -np.inf
        has_guess = self.alternatives is None and not self.equal_asymptotes
        asymptotes = ["lapse"] * self.lapses + ["guess"] * has_guess
        return {
            "threshold": Parameter(family.dist(middle, scale), limits=(lowest, np.inf)),
            "width": Parameter(pm.LogNormal.dist(np.log(2 * scale), 1), limits=positive),
            **self._changes(threshold_change=scale / 2, width_change=0.5),
            **{name: Parameter(pm.Beta.dist(1, 10), limits=(0, 1)) for name in asymptotes},
        }

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        levels, blanks = table.numbers(self.level), self._blanks(table)
        threshold, width = values["threshold"], values["width"]
        if self.axis == "log":
            levels, threshold = np.log(np.where(blanks, 1.0, levels)), pt.log(threshold)
        if self.condition is not None:
            threshold = threshold + self._change(table, values["threshold_change"])
            width = width * pt.exp(self._change(table, values["width_change"]))
        standard, (start, middle, end) = _SIGMOIDS[self.sigmoid]
        log_odds = standard(middle + (end - start) * (levels - threshold) / width)
        lapse = values.get("lapse", np.float64(0))
        guess = values.get(
            "guess", np.float64(1 / self.alternatives) if self.alternatives else lapse
        )
        # In logs, since a sigmoid that rounds to 1 must still leave an error some chance.
        seen, unseen = -pt.softplus(-log_odds), -pt.softplus(log_odds)
        yes = log_sum(pt.log(guess) + unseen, pt.log1p(-lapse) + seen)
        no = log_sum(pt.log1p(-guess) + unseen, pt.log(lapse) + seen)
        unaided = pt.log(guess) - pt.log1p(-guess)
        return self._with_log_odds(table, pt.switch(blanks, unaided, yes - no))
