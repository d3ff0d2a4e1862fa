"""Write numbers and tables for reading, as text and as HTML."""

from collections.abc import Iterable
from html import escape
from typing import Literal

import numpy as np
import pandas as pd

MOST_ROWS = 60

type Backend = Literal["matplotlib", "plotly"] | None


def number_text(value: float, column: object = "") -> str:
    """Write a number with the digits that its column needs."""
    name = str(column)
    if not np.isfinite(value):
        return "n/a" if np.isnan(value) else str(value)
    if name == "se" or name.endswith("_se"):
        return f"{value:.2g}"
    if value == 0:
        return "0"
    # Log evidences differ in their decimals however large they are.
    return f"{value:.3f}" if 0.01 <= abs(value) < 1e9 else f"{value:.2g}"


def cell_text(value: object, column: object = "") -> str:
    """Write one cell of a table."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return number_text(float(value), column)
    if isinstance(value, tuple | list):
        return ", ".join(map(cell_text, value))
    return "; ".join(line.strip() for line in str(value).splitlines())


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Round a table for reading. Every cell becomes a string."""
    rows = table.itertuples(index=False, name=None)
    cells = [list(map(cell_text, row, table.columns, strict=False)) for row in rows]
    return pd.DataFrame(cells, table.index, table.columns, dtype=object)


def with_errors(table: pd.DataFrame) -> pd.DataFrame:
    """Round a table, and put each error beside its value."""
    text = as_text(table)
    # Named columns are the user's labels, such as theories.
    for name in table.columns if table.columns.name is None else ():
        if (error := f"{name}_se") in table.columns:
            text[name] += [f" ± {x}" * (x not in ("0", "n/a")) for x in text.pop(error)]
    return text


def cut_text(table: pd.DataFrame, most: int) -> str:
    """Say how many rows are shown, if not all are."""
    return f"The first {most} of {len(table):,} rows." * (len(table) > most)


def table_text(table: pd.DataFrame, most: int = MOST_ROWS) -> str:
    """Write the first rows of a table as plain text."""
    return f"{with_errors(table.head(most)).to_string()}\n{cut_text(table, most)}".rstrip()


def table_html(table: pd.DataFrame, most: int = MOST_ROWS) -> str:
    """Write the first rows of a table as HTML, with names as text."""
    text, more = with_errors(table.head(most)), cut_text(table, most)
    if text.index.nlevels == text.columns.nlevels == 1 and text.columns.name is None:
        text = text.rename_axis(index=None, columns=text.index.name)  # Saves a row of headings.
    with pd.option_context("display.max_colwidth", None):
        shown = text.to_html(border=0, escape=True)
    return f'<div style="overflow-x:auto">{shown}</div>' + f"<p>{more}</p>" * bool(more)


def caveat(is_approximate: bool, is_doubtful: bool) -> str:
    """Label a figure as "approximate", "doubtful", both or neither."""
    return " and ".join(["approximate"] * bool(is_approximate) + ["doubtful"] * bool(is_doubtful))


def table_caveat(table: pd.DataFrame) -> str:
    """Label some rows of a table that has the columns ``kind`` and ``doubtful``."""
    return caveat((table["kind"] == "approximate").any(), table["doubtful"].any())


def caveat_text(caveat: str) -> str:
    """Pass a caveat on to what was computed from the evidence, as a further line."""
    return f"\nThis rests on evidence that is {caveat}." if caveat else ""


def result_html(parts: Iterable[str | pd.DataFrame], most: int = MOST_ROWS) -> str:
    """Join plain sentences and tables into a result's HTML form. A line is a paragraph."""
    body = "".join(
        "".join(f"<p>{escape(line)}</p>" for line in part.splitlines() if line)
        if isinstance(part, str)
        else table_html(part, most)
        for part in parts
    )
    # These classes keep Jupyter from typesetting a name such as $x$.
    return f'<div class="pymc-theories tex2jax_ignore mathjax_ignore">{body}</div>'
