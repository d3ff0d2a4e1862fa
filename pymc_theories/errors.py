"""The errors that the package raises, and the wording that they share."""

import sys
import traceback
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Literal

type Unreliable = Literal["raise", "mark"]
"""Whether a result that fails its checks is raised, or returned with its doubt."""

SUMMARIES = {"total", "sum", "mean", "average"}
"""Labels that mark a row as a summary of the others."""
_LIBRARIES = {"pymc_theories", "pymc", "pytensor", "numpy", "scipy", "pandas", "xarray"}


class InvalidModelError(ValueError):
    """The model has no evidence as it is written. The message says why, and how to fix it."""


class DamagedFileError(ValueError):
    """A file cannot be loaded: it is damaged, of another kind, or from a newer release."""


class UnreliableEvidenceError(RuntimeError):
    """No estimate with a true error bar was reached within the budget.

    Attributes
    ----------
    result : Evidence or Comparison
        Everything that was computed, with the doubtful parts marked.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def from_user(error: BaseException) -> bool:
    """Tell whether a caught error, or its cause, was raised inside the user's own code."""
    packages = {
        str(frame.f_globals.get("__name__")).partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    is_own = bool(packages - _LIBRARIES - sys.stdlib_module_names)
    return is_own or (error.__cause__ is not None and from_user(error.__cause__))


def quoted(names: Iterable[object], most: int = 8) -> str:
    """List names for a message, cutting a long list short."""
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def suggestion(name: object, known: Iterable[object]) -> str:
    """Suggest the known name that is nearest to a wrong one, or else list them."""
    spelt = {fold(option): option for option in known}
    if nearest := get_close_matches(fold(name), spelt, n=1):
        return f"Did you mean {spelt[nearest[0]]!r}?"
    return f"Choose from {quoted(spelt.values())}." if spelt else "There are none."


def check_choice(argument: str, value: object, options: Sequence[str]) -> None:
    """Refuse a value that is not among an argument's options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{argument} takes {quoted(options)}, not {value!r}.")


def check_count(argument: str, value: object, least: int = 1) -> None:
    """Refuse a value that is not a whole number, or is too small."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of {least} or more, not {value!r}.")


def check_name(owner: str, name: object) -> None:
    """Refuse a name that is not text, or is blank."""
    if not isinstance(name, str) or not name.strip():
        raise TypeError(f"A {owner} needs a name as its first argument, not {name!r}.")


def composed(labels: Any, form: Any = "NFC") -> Any:
    """Write a label, or all the text in a plain container, in one Unicode form."""
    if isinstance(labels, str):
        return labels if labels.isascii() else unicodedata.normalize(form, labels)
    if type(labels) in (list, tuple):
        return type(labels)(composed(x, form) for x in labels)
    if not isinstance(labels, dict):
        return labels
    found = {composed(key, form): composed(x, form) for key, x in labels.items()}
    if len(found) < len(labels):
        raise ValueError(
            f"Two of {quoted(labels)} differ only in Unicode form, so they are one label. Keep one."
        )
    return found


def fold(label: object) -> str:
    """Write a label without its letter case and stray spaces, in one Unicode form."""
    return composed(composed(" ".join(str(label).split()), "NFD").casefold())
