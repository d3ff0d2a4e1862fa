"""Exploration of a two-armed bandit by a learner who tracks uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import check_finite, check_labels, check_positive
from pymc_theories.paradigms.bandits import Bandit
from pymc_theories.paradigms.paradigm import Parameter, Values, probit_log_odds
from pymc_theories.paradigms.rivals import keeping
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory

_WEIGHTS = "value", "ucb", "thompson"


@dataclass(frozen=True, kw_only=True)
class KalmanBandit(Bandit):
    """A Kalman filter for each of two arms, and a probit choice between them (Gershman 2018).

    Rows are trials in the order of play. With V the first arm's posterior mean minus the second's,
    RU the same for their SDs, and TU the root of their summed variances, the first arm is chosen
    with probability ``Φ(value * V + ucb * RU + thompson * V / TU)``. With s the SD of a reward,
    the priors are

    ============ ================ ========================================
    ``value``    Normal(0, 2 / s) exploitation, with fixed choice noise
    ``ucb``      Normal(0, 2 / s) directed exploration
    ``thompson`` Normal(0, 2)     random exploration; Thompson sampling is 1
    ============ ================ ========================================

    Parameters
    ----------
    prior_variances : (float, float)
        Of each arm's mean at the start of a block. A variance of 0 marks a sure arm, which the
        simulator pays without noise.
    noise_variance : float
        Of a reward around its arm's mean.
    prior_mean : float
        Of both arms.
    choice, reward : str
        Their columns.
    arms : pair of labels
        The labels in the column of choices.
    block : str or None
        The column of blocks. None if learning never starts afresh.
    means : (str, str), optional
        For the simulator, the columns of each arm's mean reward; by default ``mean1`` and
        ``mean2``, after `arms`.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    prior_variances: Sequence[float]
    noise_variance: float
    prior_mean: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_labels("arms", self.arms, 2, 2)
        check_positive(noise_variance=self.noise_variance)
        check_finite(prior_mean=self.prior_mean)
        variances = np.asarray(self.prior_variances, float)
        if variances.shape != (2,) or not (variances.min() >= 0 and 0 < variances.max() < np.inf):
            raise ValueError(
                "prior_variances takes a variance for each arm, at least one of them above zero, "
                f"not {self.prior_variances!r}."
            )

    def theories(self) -> list[Theory]:
        """List the policies ``"value"``, ``"UCB"``, ``"Thompson"`` and ``"hybrid"``.

        They have equal weights. UCB keeps ``value`` and ``ucb``, and the hybrid keeps all three.
        """
        kept = {"value": ["value"], "UCB": ["value", "ucb"], "Thompson": ["thompson"]}
        return [keeping(name, x, _WEIGHTS) for name, x in {**kept, "hybrid": _WEIGHTS}.items()]

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        scales = [self.noise_variance**-0.5] * 2 + [1]
        priors = (Parameter(pm.Normal.dist(0, 2 * scale)) for scale in scales)
        return dict(zip(_WEIGHTS, priors, strict=True))

    def _start(self) -> np.ndarray:
        return np.array([[self.prior_mean] * 2, self.prior_variances], float)

    def _learn(self, beliefs: Any, chosen: Any, reward: Any, values: Any = None) -> Any:
        means, variances = beliefs
        gain = chosen * variances / (variances + self.noise_variance)
        return np.array([means + gain * (reward - means), variances * (1 - gain)])

    def _choose(self, beliefs: Any, last: np.ndarray, values: Any, rng: np.random.Generator) -> int:
        return int(rng.standard_normal() > _preference(_regressors(beliefs), values))

    def _pay(self, table: Table, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(means, np.sqrt(self.noise_variance) * np.sign(self.prior_variances))

    def _history(self, table: Table) -> np.ndarray:
        """Give the beliefs before each trial, shaped ``(mean or variance, arm, trial)``."""
        history = []
        trials = self._positions(table)[0], self._chosen(table), table.numbers(self.reward)
        for step, chosen, reward in zip(*trials, strict=True):
            if step == 0:
                beliefs = self._start()
            history.append(beliefs)
            beliefs = self._learn(beliefs, chosen, reward)
        return np.stack(history, -1)

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        z = _preference(_regressors(self._history(table)), values)
        return pm.Bernoulli.dist(logit_p=probit_log_odds(-z), shape=len(table))

    def regressors(self, data: pd.DataFrame) -> pd.DataFrame:
        """Give V, RU and V / TU before each trial, in columns named after their weights."""
        table = Table(data)
        return pd.DataFrame(_regressors(self._history(table)), table.frame.index)


def _regressors(beliefs: np.ndarray) -> dict[str, np.ndarray]:
    means, variances = beliefs
    value, sds = means[0] - means[1], np.sqrt(variances)
    return dict(zip(_WEIGHTS, [value, sds[0] - sds[1], value / np.hypot(*sds)], strict=True))


def _preference(regressors: dict[str, np.ndarray], values: Any) -> Any:
    return sum(values[name] * regressor for name, regressor in regressors.items())
