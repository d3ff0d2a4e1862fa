"""Write blocks as Markdown, in the dialect of GitHub."""

import re
from collections.abc import Iterable, Iterator

from pymc_theories.report import blocks as b
from pymc_theories.report.drawing import Album
from pymc_theories.report.export import MARKDOWN_MARKUP
from pymc_theories.report.grids import Grid
from pymc_theories.report.lettering import one_line, visible

_MARKUP = re.compile(rf"{MARKDOWN_MARKUP.pattern}|[#@]|:(?=//)|(?<=www)\.")
"""Beside a table's markup, what would make a heading or a bare link."""
_LIST_MARK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def document(title: str, blocks: list[b.Block], album: Album) -> str:
    """Write the whole document."""
    return "\n\n".join([f"# {_inline(title)}", *_blocks(blocks, 2, album)]) + "\n"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _line(text: str) -> str:
    """Escape text that starts a line."""
    return _LIST_MARK.sub(r"\1\\\2", _inline(text))


def _blocks(blocks: Iterable[b.Block], level: int, album: Album) -> Iterator[str]:
    for block in blocks:
        match block:
            case b.Section(title, own):
                yield f"{'#' * level} {_inline(title)}"
                yield from _blocks(own, level + 1, album)
            case b.Paragraph():
                yield from (
                    f"**{_inline(x)}**" if block.is_strong else _line(x) for x in block.lines
                )
            case b.Table(frame):
                yield from _table(Grid.of(frame))
            case b.Verbatim(text):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
                yield f"{fence}text\n{visible(text)}\n{fence}"
            case b.Listing(items):
                yield "\n".join(f"- {_line(item)}" for item in items)
            case b.Folded(summary, own):
                yield f"**{_inline(summary)}**"
                yield from _blocks(own, level, album)
            case b.Figure(caption):
                if isinstance(path := album.add(block, "svg"), str):
                    yield from (f"![{_inline(block.name)}]({path})", _line(caption))
                else:
                    yield from _blocks([path], level, album)


def _table(grid: Grid) -> Iterator[str]:
    rows = [
        [_inline(column.heading) for column in grid.columns],
        ["--:" if column.is_numeric else ":--" for column in grid.columns],
        *([*map(_inline, row)] for row in grid.rows),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    yield from [grid.note] * bool(grid.note)
