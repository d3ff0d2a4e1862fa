"""How far an observer's estimates lean on the prior."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import (
    check_finite,
    check_labelled_column,
    check_labels,
    check_positive,
)
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.predictions import Absent, Exactly
from pymc_theories.theory.theory import Theory


@dataclass(frozen=True, kw_only=True)
class Estimation(Paradigm):
    """Estimates of a stimulus that is drawn from a known Gaussian (Körding & Wolpert 2004).

    The observer senses the stimulus with noise, gives that reading the weight
    ``1 / (1 + prior_weight * sensory_noise² / stimulus_sd²)`` and the stimulus mean the rest, and
    responds with motor noise. So ``prior_weight`` is ``Exactly(1)`` for the ideal observer, and
    ``Absent()`` for one who compensates in full. The priors are

    ================= ==================================
    ``prior_weight``  Gamma(2, 2), which has mean 1
    ``sensory_noise`` LogNormal(log stimulus_sd, 1)
    ``motor_noise``   LogNormal(log(stimulus_sd / 2), 1)
    ================= ==================================

    Parameters
    ----------
    stimulus_mean, stimulus_sd : float
        The distribution that the observer was trained on.
    stimulus, estimate : str
        The columns of true values and of the observer's estimates.
    feedback : str, optional
        A column of conditions that change the sensory noise, which is then a vector.
    feedbacks : sequence, optional
        Its labels.
    unseen : label, optional
        A further label, for trials with no feedback. Every observer aims at the mean on those.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    stimulus_mean: float
    stimulus_sd: float
    stimulus: str = "stimulus"
    estimate: str = "estimate"
    feedback: str | None = None
    feedbacks: Sequence[Hashable] = ()
    unseen: Hashable | None = None

    def __post_init__(self) -> None:
        check_finite(stimulus_mean=self.stimulus_mean)
        check_positive(stimulus_sd=self.stimulus_sd)
        check_labelled_column("feedback", self.feedback, self.feedbacks, 1)
        if self.unseen is not None:
            check_labels("feedbacks, with unseen,", self._labels(), 2)

    def _labels(self) -> list[Hashable]:
        return [*self.feedbacks, *([] if self.unseen is None else [self.unseen])]

    @property
    def _outcome(self) -> str:
        return self.estimate

    def _observed(self, table: Table) -> np.ndarray:
        return table.numbers(self.estimate)

    def theories(self) -> list[Theory]:
        """List the ideal observer, ``"Bayesian"``, and ``"full compensation"``, weighted alike."""
        return [
            Theory("Bayesian", {"prior_weight": Exactly(1)}),
            Theory("full compensation", {"prior_weight": Absent()}),
        ]

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        scale, dim = np.log(self.stimulus_sd), "feedback" if self.feedback else None
        return {
            "prior_weight": Parameter(pm.Gamma.dist(2, 2)),
            "sensory_noise": Parameter(pm.LogNormal.dist(scale, 1), dim, self.feedbacks),
            "motor_noise": Parameter(pm.LogNormal.dist(scale - np.log(2), 1)),
        }

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        sensory = pt.atleast_1d(values["sensory_noise"])
        weight = 1 / (1 + values["prior_weight"] * (sensory / self.stimulus_sd) ** 2)
        weight, spread = (pt.concatenate([x, np.zeros(1)]) for x in (weight, weight * sensory))
        sd = pt.sqrt(spread**2 + values["motor_noise"] ** 2)
        codes = np.zeros(len(table), np.int64)
        if self.feedback is not None:
            codes = table.codes(self.feedback, self._labels(), "feedbacks")
        departure = table.numbers(self.stimulus) - self.stimulus_mean
        return pm.Normal.dist(self.stimulus_mean + weight[codes] * departure, sd[codes])
