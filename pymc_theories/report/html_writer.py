"""Write blocks as a page that needs no other file, and that may neither run nor fetch anything."""

import base64
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from pymc_theories.display import table_html
from pymc_theories.report import blocks as b
from pymc_theories.report.drawing import drawn


def document(title: str, blocks: list[b.Block]) -> str:
    """Write the whole page."""
    links = "".join(
        f'<a href="#section-{i}">{escape(x.title)}</a>'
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
<title>{escape(title)}</title>
<style>{files(__package__).joinpath("page.css").read_text("utf-8")}</style></head>
<body><h1>{escape(title)}</h1><nav>{links}</nav>
{body}
</body></html>
"""


def _blocks(blocks: Iterable[b.Block], level: int) -> str:
    return "\n".join(_block(x, level) for x in blocks)


def _block(block: b.Block, level: int) -> str:
    match block:
        case b.Section(title, blocks):
            return f"<h{level}>{escape(title)}</h{level}>\n{_blocks(blocks, level + 1)}"
        case b.Paragraph():
            start = '<p class="strong">' if block.is_strong else "<p>"
            return "".join(f"{start}{escape(line)}</p>" for line in block.lines)
        case b.Table(frame):
            return table_html(frame, b.ALL_ROWS)
        case b.Verbatim(text, color):
            return f'<pre style="border-color:{escape(color or "#bbb")}">{escape(text)}</pre>'
        case b.Listing(items):
            return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"
        case b.Folded(summary, blocks):
            return (
                f"<details><summary>{escape(summary)}</summary>{_blocks(blocks, level)}</details>"
            )
    if not isinstance(image := drawn(block, "svg"), bytes):
        return _block(image, level)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
    return (
        f'<figure><img alt="{escape(block.name)}" src="{source}">'
        f"<figcaption>{escape(block.caption)}</figcaption></figure>"
    )
