"""How theories, names and caveats look in every plot."""

import re
import textwrap
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.display import caveat_text, table_caveat

PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#004466", "#92dadd"),
    *("#a96b59", "#b9ac70", "#e76300", "#6600ff", "#94a4a2", "#717581"),
)
"""ArviZ's ten colours, and two more that stay apart from them under colour blindness."""
INK, FAINT = "B1", "B3"
"""ArviZ's names for the colours that contrast most and least with the background."""

SOLID, DASHED, DOTTED, DASH_DOTTED = "C0", "C1", "C2", "C3"
CIRCLE, TRIANGLE, CROSS, DIAMOND, SQUARE = "C0", "C2", "C3", "C4", "C5"
"""ArviZ's names for dashes and markers, which are their places in each back end's cycle."""
DOWN = "down"
"""A triangle that points down, which those cycles lack."""
_DASHES = SOLID, DASHED, DOTTED, DASH_DOTTED
_MARKERS = CIRCLE, SQUARE, TRIANGLE, DIAMOND

type Colors = Mapping[Any, str] | None

MOST_ROWS, MOST_PANELS = 64, 20
"""The theories that one figure shows, if each has a row or a line, and if each has panels."""


@dataclass(frozen=True)
class Pen:
    """A colour, a label, and the marker and the dashes that back the colour up."""

    color: str = INK
    label: str = ""
    marker: str = CIRCLE
    dash: str = SOLID

    @property
    def plain(self) -> Pen:
        """The same colour and label, with solid lines and round points."""
        return Pen(self.color, self.label)


def theory_colors(theories: Iterable[Hashable]) -> dict[Hashable, str]:
    """Give the colour that each theory has in the plots.

    Colours follow the alphabetical order of the names, so that they stay put however the theories
    are listed or ranked.

    Parameters
    ----------
    theories : iterable of str
        All the names. Pass the result as ``colors=`` to a plot that shows only some of them.

    Returns
    -------
    dict
        From name to ``"#rrggbb"``.

    Examples
    --------
    >>> import pymc_theories as pmt
    >>> pmt.theory_colors(["sceptics", "proponents"])
    {'proponents': '#3f90da', 'sceptics': '#ffa90e'}
    """
    names = sorted(set(theories), key=str)
    return {name: PALETTE[i % len(PALETTE)] for i, name in enumerate(names)}


def pens(
    theories: Iterable[Hashable], colors: Colors = None, notes: Mapping[Any, str] | None = None
) -> dict[Any, Pen]:
    """Give each theory its pen, in the order given. A note joins the label."""
    names = list(theories)
    if not isinstance(colors, Mapping | None):
        raise TypeError(f"colors= takes a mapping from theory to '#rrggbb', not {colors!r}.")
    for name, color in (colors or {}).items():
        if not re.fullmatch("#[0-9a-fA-F]{6}", str(color)):
            raise ValueError(f"The colour of {name!r} is {color!r}. Write it as '#rrggbb'.")
    chosen = theory_colors([*names, *(colors or ())]) | dict(colors or {})
    looks = dict(zip(chosen, cycle(product(_DASHES, _MARKERS)), strict=False))
    own = {}
    for name, text in zip(names, labels(names), strict=True):
        dash, marker = looks[name]
        own[name] = Pen(chosen[name], noted(text, (notes or {}).get(name)), marker, dash)
    return own


def leading(table: pd.DataFrame, most: int = MOST_ROWS) -> pd.DataFrame:
    """Keep as many of the best theories as one figure can show."""
    return table.head(most)


def table_pens(table: pd.DataFrame, colors: Colors) -> dict[Any, Pen]:
    """Give a pen to each theory of a table, with any caveat in its label."""
    return pens(table.index, colors, caveats(table))


def row_names(pens: Mapping[Any, Pen]) -> list[str]:
    """List the pens' labels."""
    return [pen.label for pen in pens.values()]


def caveats(table: pd.DataFrame) -> dict[Any, str]:
    """Say which rows of a table are approximate or doubtful."""
    return {name: table_caveat(table.iloc[[i]]) for i, name in enumerate(table.index)}


def noted(text: str, note: str | None) -> str:
    """Put a note under a label."""
    return f"{text}\n({note})" if note else text


def figure_title(text: str, caveat: str) -> str:
    """Put a result's caveat under a title, or spell it out if there is no title."""
    return noted(text, caveat) if text else caveat_text(caveat).strip()


def label(name: object, width: int = 26, lines: int = 2) -> str:
    """Wrap a name. One that is too long loses its middle, since names often differ at the end."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) <= lines:
        return "\n".join(wrapped)
    if lines == 1:
        return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
    return "\n".join([*wrapped[: lines - 1], f"…{text[1 - width :]}"])


def labels(names: Iterable[object], width: int = 26, lines: int = 2) -> list[str]:
    """Wrap several names, on more lines if cutting them short would make two alike."""
    names = list(names)
    distinct = len({label(name, width, 10**6) for name in names})
    while len(set(wrapped := [label(name, width, lines) for name in names])) < distinct:
        lines += 1
    return wrapped


def nats_text(value: float, se: float = 0.0, sign: str = "", digits: int = 2) -> str:
    """Write a log evidence or a gap with its error, or say why there is none."""
    if np.isnan(value):
        return "no estimate"
    if np.isinf(value):
        return "data impossible" if value < 0 else "infinite"
    text = f"{value:{sign}.{digits}f}" if abs(value) < 1e6 else f"{value:{sign}.3g}"
    return (f"{text} ± {se:.{digits}f}" if se >= 0.5 / 10**digits else text).replace("-", "−")


def expect(result: object, *kinds: type) -> None:
    """Refuse a result that a plot is not for."""
    if not isinstance(result, kinds):
        hint = " Pass ledger.comparison()." if hasattr(type(result), "comparison") else ""
        names = ("Comparison" if x is ComparisonSummary else x.__name__ for x in kinds)
        wanted = " or ".join(_with_article(name) for name in names)
        given = _with_article(type(result).__name__)
        raise TypeError(f"This plot takes {wanted}, not {given}.{hint}")


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "AEIOUaeiou" else f"a {noun}"
