"""Who stands behind a theory, and why: free text that is no part of what it predicts."""

from collections.abc import Iterable, Mapping, Set
from typing import Any


class Annotation[T]:
    """A field that no fingerprint reads.

    A model made by `Theory.factory` holds its theory, whose public attributes are then hashed. So
    the value is kept under a private name, and only if there is one.
    """

    def __init__(self, default: T) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = f"_{name}"

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self.default if instance is None else vars(instance).get(self.key, self.default)

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance).pop(self.key, None)
        if type(value) is not type(self.default) or value != self.default:
            vars(instance)[self.key] = value


def read_authors(authors: Any, theory: str) -> tuple[str, ...]:
    """Take one text, which is never split, or a list of names."""
    if authors is None or isinstance(authors, str):
        authors = [authors or ""]
    is_list = isinstance(authors, Iterable) and not isinstance(authors, Mapping | Set)
    names = list(authors) if is_list else [authors]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"The authors of {theory!r} must be text, or a list of names, not {authors!r}."
        )
    return tuple(str(name) for name in names if name.strip())


def read_rationale(rationale: Any, theory: str) -> str:
    """Take text as it is."""
    if not isinstance(rationale, str | None):
        raise TypeError(f"The rationale of {theory!r} must be text, not {rationale!r}.")
    return str(rationale or "")


def authors_text(authors: Iterable[str]) -> str:
    """Join names in one line, by semicolons if some name holds a comma."""
    names = list(authors)
    return ("; " if any("," in name for name in names) else ", ").join(names)
