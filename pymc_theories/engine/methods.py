"""The estimators that each ``method=`` stands for.

A new `Estimator` takes one line here: in `AUTOMATIC` for the default method to try it, or in
`REGISTRY` for a name of its own. `crosscheck` runs every name in `REGISTRY`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from pymc_theories.engine.approximations import Advi, Laplace
from pymc_theories.engine.attempts import Estimator
from pymc_theories.engine.importance_estimators import Hyperparameters, LaplaceMixture, Tempering
from pymc_theories.engine.independent_blocks import IndependentBlocks
from pymc_theories.engine.samplers import Hamiltonian, Metropolis, Nuts, Smc
from pymc_theories.engine.structure import Split
from pymc_theories.engine.truncated_counts import TruncatedCounts
from pymc_theories.errors import check_choice
from pymc_theories.estimators.base import Effort, Kind

AUTOMATIC: Sequence[Estimator] = (
    Tempering(),
    LaplaceMixture(),
    *map(Hyperparameters, Split),
    Tempering(is_thorough=True),
    Hamiltonian(),
    Nuts(),
    Smc(),
)
"""Their forecasts set the order in which they run. Their places here only break ties."""


@dataclass(frozen=True)
class Recipe:
    """A method: its estimators for a given effort, and the kind of number that they give."""

    estimators: Callable[[Effort], Sequence[Estimator]]
    kind: Kind = "estimate"
    is_gaussian: bool = False
    """Whether it fits a Gaussian, and so refuses discrete variables that are not summed out."""


def _automatic(effort: Effort) -> list[Estimator]:
    reductions = (
        IndependentBlocks(AUTOMATIC, effort.budget),
        TruncatedCounts(AUTOMATIC, effort.budget),
    )
    return [*reductions, *AUTOMATIC]


REGISTRY = {
    "auto": Recipe(_automatic),
    "smc": Recipe(lambda _: [Smc()]),
    "bridge": Recipe(lambda _: [Metropolis(), Hamiltonian(), Nuts()]),
    "laplace": Recipe(lambda _: [Laplace()], "approximation", is_gaussian=True),
    "advi": Recipe(lambda x: [Advi(x)], "lower bound", is_gaussian=True),
    "fullrank_advi": Recipe(lambda x: [Advi(x, "fullrank_advi")], "lower bound", is_gaussian=True),
}
Method = Literal["auto", "smc", "bridge", "laplace", "advi", "fullrank_advi"]
"""The same names for editors and type checkers. Nothing reads them at run time."""


def check_settings(method: str, tolerance: float = 1.0, budget: float | None = None) -> None:
    """Refuse a method, tolerance or budget that makes no sense."""
    check_choice("method", method, list(REGISTRY))
    for name, value in (("tolerance", tolerance), ("budget", 1 if budget is None else budget)):
        if not (isinstance(value, Real) and value > 0):
            raise ValueError(f"{name} must be a number above zero, not {value!r}.")
