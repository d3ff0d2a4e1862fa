"""Reinforcement learning by the delta rule, with softmax choice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.paradigms.arguments import check_positive, check_range
from pymc_theories.paradigms.bandits import Bandit
from pymc_theories.paradigms.paradigm import Parameter, Values
from pymc_theories.paradigms.rivals import subsets
from pymc_theories.paradigms.table import Table
from pymc_theories.theory.theory import Theory


@dataclass(frozen=True, kw_only=True)
class DeltaRule(Bandit):
    """A learner who moves the chosen arm's value towards each reward, and chooses by softmax.

    Rows are trials in the order of play. Values start each block midway in `reward_range`, whose
    width is w below.

    ======================= ======================== ==========================================
    ``learning_rate``       Beta(2, 2)
    ``inverse_temperature`` LogNormal(log(4 / w), 1)
    ``asymmetry``           Normal(0, 1)             the rate's log odds after good news, minus
                                                     those after bad
    ``perseveration``       Normal(0, 1)             added to the last choice's log odds
    ======================= ======================== ==========================================

    Parameters
    ----------
    choice, reward : str
        Their columns.
    arms : sequence
        The labels in the column of choices.
    block : str or None
        The column of blocks. None if learning never starts afresh.
    asymmetry, perseveration : bool
        Whether the model has these effects.
    reward_range : (float, float)
        The least and the greatest reward, or mean reward if `reward_sd` is given.
    reward_sd : float, optional
        The SD of Gaussian rewards. By default the simulator pays either end of `reward_range`.
    means : sequence of str, optional
        For the simulator, the columns of each arm's mean reward; by default ``mean1``, ``mean2``
        and so on, after `arms`.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    asymmetry: bool = False
    perseveration: bool = False
    reward_range: tuple[float, float] = (0, 1)
    reward_sd: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("reward_range", self.reward_range)
        if self.reward_sd is not None:
            check_positive(reward_sd=self.reward_sd)

    def theories(self) -> list[Theory]:
        """List each subset of the effects that are switched on, with equal weights."""
        if not self._optional():
            raise ValueError("The plain rule has no rivals. Switch on asymmetry or perseveration.")
        return subsets(self._optional())

    def _optional(self) -> list[str]:
        return [name for name in ("asymmetry", "perseveration") if getattr(self, name)]

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        typical = np.log(4 / np.ptp(self.reward_range))
        return {
            "learning_rate": Parameter(pm.Beta.dist(2, 2)),
            "inverse_temperature": Parameter(pm.LogNormal.dist(typical, 1)),
        } | {name: Parameter(pm.Normal.dist(0, 1)) for name in self._optional()}

    def _start(self) -> np.ndarray:
        return np.full(len(self.arms), np.mean(self.reward_range))

    def _learn(self, beliefs: Any, chosen: Any, reward: Any, values: Any) -> Any:
        error, rate = chosen * (reward - beliefs), values["learning_rate"]
        if not self.asymmetry:
            return beliefs + rate * error
        tilt = np.exp(values["asymmetry"] / 2)
        good, bad = (rate / (rate + (1 - rate) * odds) for odds in (1 / tilt, tilt))
        return beliefs + (bad + (good - bad) * (error > 0)) * error

    def _logits(self, beliefs: Any, last: np.ndarray, values: Any) -> Any:
        logits = values["inverse_temperature"] * beliefs
        return logits + values["perseveration"] * last if self.perseveration else logits

    def _choose(self, beliefs: Any, last: np.ndarray, values: Any, rng: np.random.Generator) -> int:
        return int(np.argmax(self._logits(beliefs, last, values) + rng.gumbel(size=len(last))))

    def _in_range(self, table: Table, name: str, margin: float = 0.0) -> np.ndarray:
        (low, high), values = self.reward_range, table.numbers(name)
        remedy = (
            f"That is outside reward_range={self.reward_range!r}, so give the task's own range."
        )
        table.require(name, (values >= low - margin) & (values <= high + margin), remedy)
        return values

    def _pay(self, table: Table, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for name in self._mean_columns():
            self._in_range(table, name)
        if self.reward_sd is not None:
            return rng.normal(means, self.reward_sd)
        low, high = self.reward_range
        return np.where(rng.uniform(low, high, means.shape) < means, high, low)

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        # Blocks run side by side, padded with trials on which nothing is chosen.
        steps, blocks = self._positions(table)
        shape = steps.max() + 2, blocks.max() + 1
        chosen, rewards = np.zeros((*shape, len(self.arms))), np.zeros((*shape, 1))
        chosen[steps + 1, blocks] = self._chosen(table)
        rewards[steps + 1, blocks, 0] = self._in_range(
            table, self.reward, 8 * (self.reward_sd or 0)
        )

        def step(chosen: Any, reward: Any, beliefs: Any, *own: Any) -> TensorVariable:
            return self._learn(beliefs, chosen, reward, dict(zip(values, own, strict=True)))

        history = pytensor.scan(
            step,
            [pt.constant(chosen[:-1]), pt.constant(rewards[:-1])],
            [pt.constant(np.tile(self._start(), (shape[1], 1)))],
            list(values.values()),  # A variable that is not passed in would be redrawn inside.
            return_updates=False,
        )
        logits = self._logits(history[steps, blocks], chosen[steps, blocks], values)
        if len(self.arms) == 2:  # The same likelihood, in a quarter of the time.
            return pm.Bernoulli.dist(logit_p=logits[:, 1] - logits[:, 0], shape=len(table))
        return pm.Categorical.dist(logit_p=logits, shape=len(table))
