"""Draw a report's figure as the content of a file."""

import io
import warnings
from typing import Any, Literal

from pymc_theories.report.blocks import Figure, Paragraph

_MOST_VERTICES = 1500
"""A panel with more than this has its marks drawn as pixels, which keeps the file small."""


def drawn(figure: Figure, kind: Literal["svg", "png"]) -> bytes | Paragraph:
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
            canvas.savefig(image, format=kind, dpi=150, metadata={"Date": None})
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
    return image.getvalue()


def _vertices(axes: Any) -> int:
    return sum(
        len(mark.get_offsets()) + sum(len(path.vertices) for path in mark.get_paths())
        for mark in axes.collections
    )
