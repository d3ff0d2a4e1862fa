"""The rates of strong and misleading evidence, for fixed and for sequential designs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.planning.trials import proportion


@dataclass(frozen=True)
class Outcomes:
    """What each of one truth's simulations found, shaped simulations by series by looks.

    A series is the sizes at which one sequential study looks at its data.
    """

    strong: np.ndarray
    misleading: np.ndarray
    decided: np.ndarray
    """Whether one theory beat all the others."""
    doubtful: float
    inflation: float
    """The factor by which the errors exceed those of independent simulations."""

    @classmethod
    def of(
        cls, values: np.ndarray, truth: int, threshold: float, doubtful: float, inflation: float
    ) -> Outcomes:
        """Read log evidences, which have the theories along a last axis."""
        values, bar = np.nan_to_num(values, neginf=-1e300), np.log(threshold)
        lead = values[..., truth] - np.delete(values, truth, -1).max(-1)
        decided = np.diff(np.sort(values)[..., -2:])[..., 0] >= bar
        return cls(lead >= bar, lead <= -bar, decided, doubtful, inflation)

    def fixed(self, index: pd.Index) -> pd.DataFrame:
        """Tabulate the chances for a study whose size is fixed beforehand."""
        unclear = ~self.strong & ~self.misleading
        return self._rates(
            {"strong": self.strong, "inconclusive": unclear, "misleading": self.misleading}, index
        )

    def stopping(self, index: pd.Index) -> pd.DataFrame:
        """Tabulate the chances that a sequential study stops at each look, or goes on."""
        return self._rates(self._stops(), index)

    def endings(self, sizes: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """Tabulate how each series ends, and at what mean size."""
        stops = self._stops()
        hits = {name: stops[name].any(-1) for name in ("right", "wrong")}
        table = self._rates(hits | {"undecided": stops["continuing"][..., -1]}, index)
        ends = sizes[np.minimum(stops["continuing"].sum(-1), len(sizes) - 1)]
        mean, se = self.mean(ends, np.ptp(sizes))
        return table.assign(mean_size=mean, mean_size_se=se)

    def mean(self, values: np.ndarray, span: float) -> tuple[Any, Any]:
        """Average a figure of each simulation, whose values can differ by `span` at most."""
        count = len(values)
        # One more simulation could differ from them all, and so could each doubtful one.
        unseen = span * np.hypot(1 / count, self.doubtful / 2)
        scatter = values.std(0, ddof=1) / np.sqrt(count)
        return values.mean(0), np.hypot(scatter, unseen) * self.inflation

    def _stops(self) -> dict[str, np.ndarray]:
        count = self.decided.cumsum(-1)
        stops = self.decided & (count == 1)
        return {
            "right": stops & self.strong,
            "wrong": stops & ~self.strong,
            "continuing": count == 0,
        }

    def _rates(self, outcomes: Mapping[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
        found = {
            name: proportion(hits.reshape(len(hits), -1), self.doubtful)
            for name, hits in outcomes.items()
        }
        errors = {f"{name}_se": x[1] * self.inflation for name, x in found.items()}
        return pd.DataFrame({name: x[0] for name, x in found.items()} | errors, index)
