"""What learners in a bandit task share: their table, and a simulator in closed loop."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_theories.paradigms.arguments import check_labels
from pymc_theories.paradigms.paradigm import Paradigm
from pymc_theories.paradigms.table import Table


@dataclass(frozen=True, kw_only=True)
class Bandit(Paradigm):
    """A learner whose beliefs start afresh in each block.

    The model and the simulator share `_learn`, which therefore uses only the arithmetic that
    arrays and PyTensor expressions have in common.
    """

    choice: str = "choice"
    arms: Sequence[Hashable] = (1, 2)
    reward: str = "reward"
    block: str | None = "block"
    means: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_labels("arms", self.arms, 2)
        if self.means is not None:
            check_labels("means", self.means, len(self.arms), len(self.arms))

    @abstractmethod
    def _start(self) -> np.ndarray:
        """Give the beliefs at the start of a block."""

    @abstractmethod
    def _learn(self, beliefs: Any, chosen: Any, reward: Any, values: Any) -> Any:
        """Update beliefs, given a 1 for the `chosen` arm and a 0 for each other."""

    @abstractmethod
    def _choose(self, beliefs: Any, last: np.ndarray, values: Any, rng: np.random.Generator) -> int:
        """Draw a choice, given the `last` one as for `_learn`."""

    @abstractmethod
    def _pay(self, table: Table, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw what each arm would pay on each trial."""

    @property
    def _outcome(self) -> str:
        return self.choice

    def _observed(self, table: Table) -> np.ndarray:
        return table.codes(self.choice, self.arms, "arms")

    def _chosen(self, table: Table) -> np.ndarray:
        return np.eye(len(self.arms))[self._observed(table)]

    def _positions(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Find each row's place in its block, and its block."""
        blocks = np.zeros(len(table), np.int64)
        if self.block is not None:
            blocks = table.groups(self.block)
            remedy = (
                "That block has already ended. Keep rows in the order of play, give each block "
            )
            remedy += "a label of its own, and split people with Study(by=...)."
            table.require(self.block, np.diff(blocks, prepend=0) >= 0, remedy)
        return np.arange(len(table)) - np.searchsorted(blocks, blocks), blocks

    def _mean_columns(self) -> Sequence[str]:
        return self.means or [f"mean{arm}" for arm in self.arms]

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        means = np.column_stack([table.numbers(name) for name in self._mean_columns()])
        payoffs, choices = self._pay(table, means, rng), []
        for step, payoff in zip(self._positions(table)[0], payoffs, strict=True):
            if step == 0:
                beliefs, last = self._start(), np.zeros(len(self.arms))
            choices.append(self._choose(beliefs, last, values, rng))
            last = np.eye(len(self.arms))[choices[-1]]
            beliefs = self._learn(beliefs, last, payoff[choices[-1]], values)
        rewards = payoffs[np.arange(len(table)), choices]
        return {self.choice: [self.arms[i] for i in choices], self.reward: rewards}
