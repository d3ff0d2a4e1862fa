"""Write blocks as a page that needs no other file, and that may neither run nor fetch anything."""

import base64
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from pymc_theories.report import blocks as b
from pymc_theories.report.drawing import drawn
from pymc_theories.report.grids import LONGEST_WORD, Column, Grid
from pymc_theories.report.lettering import visible

_ROOM = 120
"""The characters that fit across a printed page's table."""


def document(title: str, blocks: list[b.Block]) -> str:
    """Write the whole page."""
    links = "".join(
        f'<a href="#section-{i}">{_text(x.title)}</a>'
        for i, x in enumerate(blocks)
        if isinstance(x, b.Section)
    )
    body = "\n".join(
        f'<section id="section-{i}">{_block(x, 2)}</section>' for i, x in enumerate(blocks)
    )
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{_text(title)}</title>
<style>{files(__package__).joinpath("page.css").read_text("utf-8")}</style></head>
<body><h1>{_text(title)}</h1><nav>{links}</nav>
{body}
</body></html>
"""


def _text(text: str) -> str:
    return escape(visible(text))


def _style(column: Column) -> str:
    """Mark a column of numbers, and one whose words paper may have to break."""
    words = (word for text in {column.heading, *column.cells} for word in text.split())
    kinds = ["number"] * column.is_numeric + ["long"] * any(len(x) > LONGEST_WORD for x in words)
    return f' class="{" ".join(kinds)}"' * bool(kinds)


def _table(grid: Grid) -> str:
    styles = [_style(column) for column in grid.columns]

    def row(cells: Iterable[str], tags: Iterable[str]) -> str:
        found = zip(cells, tags, styles, strict=True)
        return f"<tr>{''.join(f'<{t}{style}>{escape(x)}</{t}>' for x, t, style in found)}</tr>\n"

    head = row((column.heading for column in grid.columns), ["th"] * len(styles))
    tags = ["th" if column.is_key else "td" for column in grid.columns]
    body = "".join(row(cells, tags) for cells in grid.rows)
    return f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _blocks(blocks: Iterable[b.Block], level: int) -> str:
    return "\n".join(_block(x, level) for x in blocks)


def _block(block: b.Block, level: int) -> str:
    match block:
        case b.Section(title, blocks):
            return f"<h{level}>{_text(title)}</h{level}>\n{_blocks(blocks, level + 1)}"
        case b.Paragraph():
            start = '<p class="strong">' if block.is_strong else "<p>"
            return "".join(f"{start}{_text(line)}</p>" for line in block.lines)
        case b.Table(frame):
            grid = Grid.of(frame)
            tables = "\n".join(_table(part) for part, _ in grid.parts(_ROOM))
            return tables + _block(b.Paragraph(grid.note), level)
        case b.Verbatim(text, color):
            return f'<pre style="border-color:{_text(color or "#bbb")}">{_text(text)}</pre>'
        case b.Listing(items):
            return f"<ul>{''.join(f'<li>{_text(item)}</li>' for item in items)}</ul>"
        case b.Folded(summary, blocks):
            return f"<details><summary>{_text(summary)}</summary>{_blocks(blocks, level)}</details>"
    if not isinstance(image := drawn(block, "svg"), bytes):
        return _block(image, level)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
    return (
        f'<figure><img alt="{_text(block.name)}" src="{source}">'
        f"<figcaption>{_text(block.caption)}</figcaption></figure>"
    )
