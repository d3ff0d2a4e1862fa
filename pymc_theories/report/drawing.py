"""Draw a report's figure as the content of a file."""

import io
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

from pymc_theories.report.blocks import Figure, Paragraph

type Format = Literal["svg", "pdf"]

_MOST_VERTICES = 1500
"""A panel with more than this has its marks drawn as pixels, which keeps the file small."""


@dataclass(frozen=True)
class Album:
    """The files of a document's figures, which belong in a folder beside it."""

    folder: str
    images: dict[str, bytes] = field(default_factory=dict)

    def add(self, figure: Figure, kind: Format) -> str | Paragraph:
        """Draw a figure and give its path, or say why the result does not allow it."""
        if not isinstance(image := drawn(figure, kind), bytes):
            return image
        self.images[name := f"figure-{len(self.images) + 1}.{kind}"] = image
        return f"{self.folder}/{name}"


def drawn(figure: Figure, kind: Format) -> bytes | Paragraph:
    """Draw a figure, or say why the result does not allow it."""
    import matplotlib.pyplot as plt

    before, image = set(plt.get_fignums()), io.BytesIO()
    # The reader's browser sets the text, in whatever script. The salt makes the file repeatable.
    style: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "pymc_theories"}]
    try:
        with plt.ioff(), plt.style.context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            try:
                canvas = figure.plot(backend="matplotlib").get_viz("figure")
            except ValueError as error:
                return Paragraph(f"Not shown: {figure.name}. {error}")
            for axes in canvas.axes:
                if _vertices(axes) > _MOST_VERTICES:
                    for mark in [*axes.collections, *axes.lines]:
                        mark.set_rasterized(True)
            if kind == "pdf":
                _spell_missing_glyphs(canvas)
            undated = {"Date" if kind == "svg" else "CreationDate": None}
            canvas.savefig(image, format=kind, dpi=150, metadata=undated)
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
    return image.getvalue()


def _spell_missing_glyphs(canvas: Any) -> None:
    """Write a character that the font lacks as the LaTeX does, so that names stay apart."""
    from matplotlib import font_manager, text

    known = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()

    def spelt(label: Any) -> str:
        letters = label.get_text()
        return "".join(x if x == "\n" or ord(x) in known else f"[U+{ord(x):04X}]" for x in letters)

    for axis in (axis for axes in canvas.axes for axis in (axes.xaxis, axes.yaxis)):
        if any(spelt(x) != x.get_text() for x in axis.get_ticklabels()):
            axis.set_ticks(axis.get_ticklocs(), [*map(spelt, axis.get_ticklabels())])
    for label in canvas.findobj(text.Text):
        label.set_text(spelt(label))


def _vertices(axes: Any) -> int:
    return sum(
        len(mark.get_offsets()) + sum(len(path.vertices) for path in mark.get_paths())
        for mark in axes.collections
    )
