"""Check the arguments that a paradigm is made with."""

from numbers import Real
from typing import Any

import numpy as np

from pymc_theories.paradigms.table import label_key


def check_labels(argument: str, labels: Any, least: int, most: float = np.inf) -> None:
    """Refuse an argument that is not a list of so many distinct labels."""
    is_list = isinstance(labels, list | tuple)
    if not (is_list and least <= len({label_key(x) for x in labels}) == len(labels) <= most):
        number = f"{least}" if least == most else f"{least} or more"
        raise ValueError(f"{argument} takes a list of {number} distinct labels, not {labels!r}.")


def check_labelled_column(
    argument: str, column: str | None, labels: Any, least: int, most: float = np.inf
) -> None:
    """Refuse an optional column without its labels, or labels without their column."""
    if column is not None:
        check_labels(f"{argument}s", labels, least, most)
    elif len(labels):
        raise ValueError(
            f"{argument}s lists the labels of a column, so name that too: {argument}=."
        )


def check_positive(**arguments: Any) -> None:
    """Refuse arguments that are not finite numbers above zero."""
    for name, value in arguments.items():
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"{name} must be a number above zero, not {value!r}.")


def check_range(argument: str, ends: Any) -> None:
    """Refuse an argument that is not two finite numbers in rising order."""
    is_pair = np.shape(ends) == (2,) and all(isinstance(end, Real) for end in ends)
    if not (is_pair and -np.inf < ends[0] < ends[1] < np.inf):
        raise ValueError(f"{argument} takes (lowest, highest), not {ends!r}.")


def check_finite(**arguments: Any) -> None:
    """Refuse arguments that are not finite numbers."""
    for name, value in arguments.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ValueError(f"{name} must be a finite number, not {value!r}.")


def check_columns(**columns: Any) -> None:
    """Refuse arguments that do not each name a different column."""
    for argument, name in columns.items():
        if not isinstance(name, str | int):
            raise TypeError(f"{argument} takes a column's name, not a {type(name).__name__}.")
    if len({*columns.values()}) < len(columns):
        raise ValueError(f"{' and '.join(columns)} must be different columns, not {columns}.")
