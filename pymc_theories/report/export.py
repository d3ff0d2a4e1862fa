"""Tables as Markdown and LaTeX, in which every name stays text."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from pymc_theories.display import as_text, cell_text

# An underscore within a word is no markup, and log_evidence reads better without a backslash.
MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as part of the line break before them.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def to_markdown(result: Any) -> str:
    """Write a result's table as Markdown, rounded, with the markup in its names escaped.

    Parameters
    ----------
    result : DataFrame, or a result that has a ``table``

    Returns
    -------
    str

    Examples
    --------
    >>> import pandas as pd, pymc_theories as pmt
    >>> print(pmt.to_markdown(pd.DataFrame({"se": [0.0123]}, pd.Index(["null"], name="theory"))))
    | theory   |    se |
    |:---------|------:|
    | null     | 0.012 |
    """
    table, numeric = _escaped(result, lambda text: MARKDOWN_MARKUP.sub(r"\\\g<0>", text))
    align = ["right" if x else "left" for x in numeric]
    return table.to_markdown(index=False, disable_numparse=True, colalign=align)


def to_latex(result: Any) -> str:
    """Write a result's table as a LaTeX ``tabular`` for ``booktabs``, rounded and escaped.

    Parameters
    ----------
    result : DataFrame, or a result that has a ``table``

    Returns
    -------
    str
    """
    table, numeric = _escaped(result, lambda text: text.translate(str.maketrans(LATEX_ESCAPES)))
    align = "".join("r" if x else "l" for x in numeric)
    with pd.option_context("styler.format.escape", None):
        return table.to_latex(index=False, column_format=align)


def _escaped(result: Any, escape: Callable[[str], str]) -> tuple[pd.DataFrame, list[bool]]:
    """Put the index among the columns, and escape all. Also say which columns are numbers."""
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Give a DataFrame, or a result that has a .table, not a {type(result).__name__}."
        )
    names = ["" if name is None else name for name in table.index.names]
    flat = table.reset_index(names=names, allow_duplicates=True)

    def clean(text: object) -> str:
        return escape(" ".join(cell_text(text).split()))

    shown = as_text(flat).map(clean).set_axis([clean(name) for name in flat.columns], axis=1)
    return shown, [kind.kind in "iuf" for kind in flat.dtypes]
