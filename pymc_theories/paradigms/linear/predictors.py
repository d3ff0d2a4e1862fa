"""Read the columns that a formula names, as factors or as numbers."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_theories.errors import composed, fold, quoted
from pymc_theories.paradigms.linear.formula import Part
from pymc_theories.paradigms.table import Table, label_key

_MOST_NUMBERED_LEVELS = 12
"""Text that holds more distinct numbers than this is likelier a measurement than a factor."""
_STRAYS = 0.2
"""A spelling, or words among numbers, in under this share of the rows are slips and no level."""
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_SUBJECT = re.compile(
    r"(.*[ _.])?([ps]?id|sub(j(ect)?)?s?|participants?|person|pp|pp?t)([ _.]?(id|no|nr|num(ber)?))?"
)
_FUNCTIONS = {"np": np, "log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
_CONSTANT = 1e-12


@dataclass(frozen=True)
class Factor:
    """Each row's level, as a position among the `levels`."""

    codes: np.ndarray
    levels: tuple[str, ...]
    merged: tuple[str, ...] = ()
    """Rare spellings that were taken for one of the levels."""


def read_factor(table: Table, name: str) -> Factor:
    """Read labels. Their order is a categorical column's, or else that of the numbers or words."""
    cells = table.cells(name)
    codes, distinct = pd.factorize(cells)
    keys, spellings = [label_key(x) for x in distinct], dict[str, Counter[str]]()
    for key, label, count in zip(keys, distinct, np.bincount(codes).tolist(), strict=True):
        text = key if isinstance(label, float) else composed(" ".join(str(label).split()))
        spellings.setdefault(key, Counter())[text] += count
    column = table.frame[table.heading(name)]
    if column.dtype == "category":
        order = [x for x in dict.fromkeys(map(label_key, column.cat.categories)) if x in spellings]
    elif all(_NUMBER.fullmatch(key) and "," not in key and key.count(".") < 2 for key in spellings):
        order = sorted(spellings, key=float)
    else:
        order = sorted(spellings)
    levels = tuple(max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order)
    for level, key in zip(levels, order, strict=True):
        if not _is_one_level(level, spellings[key]):
            raise ValueError(
                f"The column {name!r} has the labels {quoted(spellings[key])}, which may be one "
                "level or several. Spell them alike, or make them differ by more than letter case "
                "or zeros."
            )
    merged = tuple(text for key in order for text in spellings[key] if text not in levels)
    if len(levels) < 2:
        raise ValueError(
            f"The factor {name!r} has only the level {levels[0]!r}, so it has no effect to find. "
            "Take it out of the formula, or check how the rows were selected."
        )
    places = {key: i for i, key in enumerate(order)}
    return Factor(np.array([places[key] for key in keys])[codes], levels, merged)


def _is_one_level(level: str, spellings: Counter[str]) -> bool:
    """Tell whether other spellings are rare slips or a word's usual cases, as AA and Aa are not."""
    cases = {level, level.lower(), level.upper(), level.capitalize(), level.title()}
    is_word = len({*level.lower()}) > 1 and cases.issuperset(spellings)
    return is_word or spellings[level] > (1 - _STRAYS) * spellings.total()


def read_numbers(table: Table, part: Part) -> np.ndarray:
    """Read a column of numbers, or compute a call such as ``log(dose)``."""
    columns = {name: table.numbers(name) for name in part.columns}
    values = columns[part.name] if not part.function else _called(part, columns)
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(
            f"{part.name!r} is not a finite number in row {quoted(table.frame.index[bad], 5)}. "
            "Change the formula, or drop those rows."
        )
    if np.ptp(values) <= _CONSTANT * abs(values).max():
        raise ValueError(
            f"{part.name!r} is {values[0]:g} in every row, so there is nothing to find. Check how "
            "the rows were selected. To plan a study, give the response any numbers that vary."
        )
    return values


def _called(part: Part, columns: dict[str, np.ndarray]) -> np.ndarray:
    import formulae  # Slow to import.

    try:
        with np.errstate(all="ignore"):
            design = formulae.design_matrices(
                f"0 + {part.name}", pd.DataFrame(columns), "error", extra_namespace=_FUNCTIONS
            )
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{part.name!r} cannot be computed ({error}). Make it a column."
        ) from error
    if (values := np.asarray(design.common.design_matrix, float)).shape[1] > 1:
        raise ValueError(f"{part.name!r} gives several columns. Make each a term of its own.")
    return values[:, 0]


def read_predictor(table: Table, part: Part) -> Factor | np.ndarray:
    """Read text, truth values and categories as a factor, and numbers as a covariate."""
    if part.function:
        return read_factor(table, part.columns[0]) if part.is_factor else read_numbers(table, part)
    cells, name = table.cells(part.name), part.name
    if table.frame[table.heading(name)].dtype == "category":
        return read_factor(table, name)
    if (kind := pd.api.types.infer_dtype(cells)).startswith(("date", "time", "period")):
        raise ValueError(
            f"The column {name!r} holds dates or times. For a trend, turn them into numbers, such "
            f"as days since the first; for a factor, write C({name})."
        )
    if kind not in ("floating", "integer", "mixed-integer-float"):
        _check_is_factor(name, cells)
        return read_factor(table, name)
    values = read_numbers(table, part)
    if _SUBJECT.fullmatch(fold(name)) and (values % 1 == 0).all():
        raise ValueError(
            f"The column {name!r} seems to number the subjects, but would be read as a covariate. "
            f"Write (1 | {name}) for random subjects, or C({name}) for a fixed factor; if it is a "
            f"measurement, write I({name})."
        )
    return values


def _check_is_factor(name: str, cells: np.ndarray) -> None:
    """Refuse measurements that were read as text."""
    counts = Counter(str(cell).strip() for cell in cells)
    words = [text for text in counts if not _NUMBER.fullmatch(text)]
    numbers, strays = len(counts) - len(words), sum(counts[x] for x in words)
    is_many = numbers > _MOST_NUMBERED_LEVELS or numbers > max(len(cells) / 2, 2)
    is_rare = all(counts[x] < y for x in words[:1] for k, y in counts.items() if k != x)
    if strays < _STRAYS * len(cells) and (is_many or (words and is_rare)):
        cause = f"because of {quoted(words, 3)}" if words else f"such as {quoted(counts, 3)}"
        raise ValueError(
            f"The column {name!r} holds numbers that were read as text, {cause}. Convert it with "
            f"pd.to_numeric, or read the file with decimal=','; for a factor, write C({name})."
        )
