"""The pieces of a page. Each escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Any

ALL_ROWS = 2000
"""Where a report cuts a table short."""
_MOST_VERTICES = 1500
"""A panel with more than this has its marks drawn as pixels, which keeps the file small."""


@dataclass(frozen=True)
class Section:
    """A heading, which is plain text, over blocks of HTML. Without any, it is left out."""

    title: str
    blocks: Iterable[str]


def document(title: str, sections: Iterable[Section]) -> str:
    """Write a page that needs no other file, and that may neither run nor fetch anything."""
    headed = [
        (f"section-{i}", escape(x.title), "\n".join(x.blocks)) for i, x in enumerate(sections)
    ]
    headed = [section for section in headed if section[2]]
    links = "".join(f'<a href="#{key}">{name}</a>' for key, name, _ in headed)
    body = "\n".join(
        f'<section id="{key}"><h2>{name}</h2>\n{x}</section>' for key, name, x in headed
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


def folded(summary: str, block: str) -> str:
    """Hide a block behind a line that opens it."""
    return f"<details><summary>{escape(summary)}</summary>{block}</details>"


def verbatim(text: str, color: str) -> str:
    """Show lines as they are, beside a stripe of colour."""
    return f'<pre style="border-color:{escape(color)}">{escape(text)}</pre>'


def listing(items: Iterable[str]) -> str:
    """Write a list."""
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def figure(caption: str, plot: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    """Draw a plot into the page, or say why the result does not allow it."""
    import matplotlib.pyplot as plt

    before, image = set(plt.get_fignums()), io.BytesIO()
    # The reader's browser sets the text, in whatever script. The salt makes the file repeatable.
    style: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "pymc_theories"}]
    try:
        with plt.ioff(), plt.style.context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            try:
                drawn = plot(*arguments, **options, backend="matplotlib").get_viz("figure")
            except ValueError as error:
                name = caption.partition(".")[0]
                return f'<p class="missing">Not shown: {escape(f"{name}. {error}")}</p>'
            for axes in drawn.axes:
                if _vertices(axes) > _MOST_VERTICES:
                    for mark in [*axes.collections, *axes.lines]:
                        mark.set_rasterized(True)
            drawn.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f'<figure><img alt="{escape(caption.partition(".")[0])}" src="{source}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def _vertices(axes: Any) -> int:
    return sum(
        len(mark.get_offsets()) + sum(len(path.vertices) for path in mark.get_paths())
        for mark in axes.collections
    )
