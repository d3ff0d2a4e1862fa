"""Write blocks as a whole LaTeX document, which compiles whatever its text holds."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import batched, zip_longest

from pymc_theories.report import blocks as b
from pymc_theories.report.drawing import Album
from pymc_theories.report.export import LATEX_ESCAPES
from pymc_theories.report.grids import LONGEST_WORD, Grid
from pymc_theories.report.lettering import one_line, visible

_ESCAPES = LATEX_ESCAPES | {
    "'": r"\textquotesingle{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_SYMBOLS = {chr(ord("α") + i): name for i, name in enumerate(_GREEK.split()) if name != "o"}
_SYMBOLS |= {x.upper(): _SYMBOLS[x].title() for x in "γδθλξπσυφψω"}
_SYMBOLS |= {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "∈": "in"}
_MATHS = {char: f"\\{name}" for char, name in _SYMBOLS.items()} | {"−": "-"}
"""What pdfLaTeX can set only as mathematics."""
_HEADINGS = ("section", "subsection", "subsubsection")
_DIGIT = 4.3
"""A digit's width in a table, in points."""
_ROOM = 480 / _DIGIT
_CODE_WIDTH = 10
"""The width of a stand-in such as [U+7406], in digits."""
_LONGEST_IN_PROSE = 30
_MOST_LINES = 20
"""A page cannot break inside a row, so a taller cell runs on in further rows."""
_SOURCE_LINE = 500
"""TeX reads lines of a limited length."""


def document(title: str, blocks: list[b.Block], album: Album) -> str:
    """Write the whole document."""
    heading = rf"{{\LARGE\bfseries {_text(title)}\par}}"
    body = "\n\n".join([heading, *_blocks(blocks, 0, album)])
    declared = "".join(_declaration(char) for char in sorted({*body}) if not char.isascii())
    preamble = files(__package__).joinpath("preamble.tex").read_text("utf-8")
    return f"{preamble}{declared}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"


def _declaration(char: str) -> str:
    code = f"{ord(char):04X}"
    stand_in = rf"\ensuremath{{{_MATHS[char]}}}" if char in _MATHS else rf"\pmtcode{{{code}}}"
    return f"\\pmtdeclare{{{code}}}{{{char}}}{{{stand_in}}}\n"


def _text(text: str, longest: int = _LONGEST_IN_PROSE) -> str:
    return _escaped(one_line(text), longest, " ")


def _escaped(text: str, longest: int, space: str) -> str:
    """Escape one line, and let any word of more than `longest` characters break anywhere."""
    pieces = []
    for word in re.findall(r" |[^ ]+", unicodedata.normalize("NFC", text)):
        for char, following in zip_longest(word, word[1:]):
            piece = space if char == " " else _ESCAPES.get(char, char)
            if len(word) > longest and following:
                piece += r"\pmtbreak{}"
            elif char == following and char in "-,":  # These pairs would be set as one sign.
                piece += r"\kern0pt{}"
            pieces.append(piece)
    return "%\n{}".join(map("".join, batched(pieces, _SOURCE_LINE, strict=False)))


def _blocks(blocks: Iterable[b.Block], level: int, album: Album) -> Iterator[str]:
    for block in blocks:
        match block:
            case b.Section(title, own):
                yield rf"\{_HEADINGS[min(level, len(_HEADINGS) - 1)]}*{{{_text(title)}}}"
                yield from _blocks(own, level + 1, album)
            case b.Paragraph():
                for line in map(_text, block.lines):
                    yield rf"{{\large\bfseries {line}\par}}" if block.is_strong else line
            case b.Table(frame):
                grid = Grid.of(frame)
                yield from (_table(part, x.tolist()) for part, x in grid.parts(_ROOM, _width))
                yield grid.note
            case b.Verbatim(text, color):
                yield _verbatim(text, color)
            case b.Listing(items):
                listed = "".join(f"\\item {_text(item)}\n" for item in items)
                yield f"\\begin{{itemize}}\n{listed}\\end{{itemize}}"
            case b.Folded(summary, own):
                yield rf"\subsubsection*{{{_text(summary)}}}"
                yield from _blocks(own, level, album)
            case b.Figure(caption):
                if isinstance(path := album.add(block, "pdf"), str):
                    yield _figure(path, caption)
                else:
                    yield from _blocks([path], level, album)


def _figure(path: str, caption: str) -> str:
    return (
        "\\begin{minipage}{\\linewidth}\\raggedright\\medskip\n"
        f"\\includegraphics[width=\\linewidth,height=.85\\textheight,keepaspectratio]{{{path}}}\n\n"
        f"\\small {_text(caption)}\\medskip\n\\end{{minipage}}"
    )


def _verbatim(text: str, color: str | None) -> str:
    lines = [_escaped(x.expandtabs(), _LONGEST_IN_PROSE, "\\ ") for x in visible(text).split("\n")]
    if color and re.fullmatch("#[0-9a-fA-F]{6}", color):
        lines[0] = rf"\pmtswatch{{{color[1:].upper()}}}{lines[0]}"
    body = "".join(f"\\pmtline{{{line}}}\n" for line in lines)
    return f"\\begin{{pmtverbatim}}\n{body}\\end{{pmtverbatim}}"


def _table(grid: Grid, widths: Sequence[float]) -> str:
    kinds = "".join(
        f"{'R' if column.is_numeric else 'L'}{{{width * _DIGIT:.1f}pt}}"
        for column, width in zip(grid.columns, widths, strict=True)
    )

    def lines(row: Iterable[str]) -> str:
        cells = [_run_on(text, width) for text, width in zip(row, widths, strict=True)]
        return "".join(
            f"{' & '.join(map(_cell, line, widths, strict=True))} \\\\\n"
            for line in zip_longest(*cells, fillvalue="")
        )

    return (
        f"{{\\footnotesize\n\\begin{{longtable}}{{{kinds}}}\n\\toprule\n"
        f"{lines(column.heading for column in grid.columns)}\\midrule\n\\endhead\n"
        f"{''.join(map(lines, grid.rows))}\\bottomrule\n\\end{{longtable}}}}"
    )


def _cell(text: str, width: float) -> str:
    fits = all(_width(word) <= width for word in text.split())
    return _text(text, LONGEST_WORD if fits else 1)


def _run_on(text: str, width: float) -> list[str]:
    if _width(text) <= width * _MOST_LINES:
        return [text]
    return textwrap.wrap(text, max(1, int(len(text) * width * _MOST_LINES / _width(text))))


def _width(text: str) -> float:
    return sum(map(_char_width, text))


@cache
def _char_width(char: str) -> float:
    """Bound a character's width from above, in digits."""
    if char in "MWmw@%&#+<>=±_" or char in _MATHS:
        return 2
    if char.isascii():
        return 1.6 if char.isupper() else 1.12 if char in "bdhknpquvxy~^" else 1
    return 2 if unicodedata.normalize("NFD", char)[0].isascii() else _CODE_WIDTH
