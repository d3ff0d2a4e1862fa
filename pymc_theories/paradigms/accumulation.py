"""Noise in inference against noise in response selection."""

from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.answers import TwoAnswers
from pymc_theories.paradigms.paradigm import Parameter, Values, probit_log_odds
from pymc_theories.paradigms.rivals import subsets
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory


@dataclass(frozen=True, kw_only=True)
class Accumulation(TwoAnswers):
    """A choice between two categories after a sequence of cues (Drugowitsch et al. 2016).

    Noise in inference enters with every cue, and noise in selection enters once, so the chance of
    the answer 1 is ``Φ((evidence + bias) / sqrt(cues * inference_noise² + selection_noise²))``.
    Only sequences of different lengths can tell the two apart. The priors, in nats, are

    =================== ===============
    ``inference_noise`` HalfNormal(1)
    ``selection_noise`` HalfNormal(2)
    ``bias``            Normal(0, 0.5)
    ``lapse``           Beta(1, 19)
    =================== ===============

    Parameters
    ----------
    evidence : str
        The column of log likelihood ratios for the answer 1, summed over a trial's cues.
    cues : str
        The column that counts a trial's cues.
    response : str
        The column of answers, 1 or 0.
    trials : str, optional
        The column of totals, if `response` holds counts.
    lapses : bool
        Whether the model has a ``lapse``: the share of trials that are answered at random.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    evidence: str = "evidence"
    cues: str = "cues"

    def theories(self) -> list[Theory]:
        """List noise in inference, in selection, and in both, with equal weights."""
        return subsets(["inference_noise", "selection_noise"], least=1)

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        return {
            "inference_noise": Parameter(pm.HalfNormal.dist(1)),
            "selection_noise": Parameter(pm.HalfNormal.dist(2)),
            "bias": Parameter(pm.Normal.dist(0, 0.5)),
        } | self._lapse()

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        inference = table.counts(self.cues, 1) * values["inference_noise"] ** 2
        # The floor keeps an observer with no noise at all well defined.
        sd = pt.sqrt(inference + values["selection_noise"] ** 2 + 1e-20)
        z = (table.numbers(self.evidence) + values["bias"]) / sd
        return self._answers(table, values, probit_log_odds(z))
