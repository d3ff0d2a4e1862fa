"""A rule for when a study stops collecting data, which a ledger can hold it to."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from pymc_theories.errors import check_count

_ERRORS = 3
"""A Bayes factor within so many numerical errors of the threshold counts as on either side."""


@dataclass(frozen=True)
class StoppingRule:
    """When a study will stop collecting data.

    Parameters
    ----------
    sizes : int or list of int
        The size at which it stops, or those at which it looks at the evidence. As in `sample_size`,
        they count units, or the rows of a study that has one unit.
    threshold : float, optional
        With several sizes, it stops at the first where this study's data favour one theory over
        every other by this Bayes factor, and else at the last.

    Examples
    --------
    >>> import pymc_theories as pmt
    >>> print(pmt.StoppingRule([20, 40], threshold=10))
    look at sizes 20 and 40, and stop at the last or at a Bayes factor of 10
    """

    sizes: int | Sequence[int]
    threshold: float | None = None

    def __post_init__(self) -> None:
        sizes = np.ravel(self.sizes).tolist()
        for size in sizes or [None]:
            check_count("sizes", size, 1)
        object.__setattr__(self, "sizes", tuple(sorted({*sizes})))
        is_factor = isinstance(self.threshold, Real) and 1 < self.threshold < np.inf
        if not (is_factor if len(self.looks) > 1 else self.threshold is None):
            raise ValueError(
                "StoppingRule takes one size, or several with a threshold, which is a Bayes factor "
                "above 1."
            )
        object.__setattr__(self, "threshold", self.threshold and float(self.threshold))

    @property
    def looks(self) -> list[int]:
        """The sizes, in rising order."""
        return np.ravel(self.sizes).tolist()

    def __str__(self) -> str:
        *earlier, last = self.looks
        if not earlier:
            return f"stop at size {last}"
        return (
            f"look at sizes {', '.join(map(str, earlier))} and {last}, and stop at the last or at "
            f"a Bayes factor of {self.threshold:g}"
        )


def held_to(
    rule: StoppingRule, size: int, leads: dict[int, tuple[float, float]]
) -> tuple[str, str]:
    """Give a study's status under a rule, and what happened.

    `leads` has the best theory's log Bayes factor over the next, and its error, at the sizes where
    those are known.
    """
    stopped, goal = f"stopped at size {size}", np.log(rule.threshold or np.inf)
    if size not in rule.looks:
        return "changed", stopped
    earlier, is_last = [x for x in rule.looks if x < size], size == rule.looks[-1]
    for look in (x for x in earlier if x in leads):
        if leads[look][0] - _ERRORS * leads[look][1] > goal:
            return "changed", f"{stopped}, though it had passed the threshold at {look}"
    if not is_last and size in leads and leads[size][0] + _ERRORS * leads[size][1] < goal:
        return "changed", f"{stopped}, short of the threshold"
    if not leads.keys() >= {*earlier, *[size] * (not is_last)}:
        return "unchecked", f"{stopped}; the evidence at each look is not known"
    return "registered", stopped
