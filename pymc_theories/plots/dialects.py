"""What ArviZ's back ends leave to the caller: literal text, boxes, log axes and the layout.

ArviZ's bars must adjoin and share a colour, its plotly axes cannot be logarithmic, and its sizes in
dots would shrink a matplotlib figure, but not its text, under a style with more dots an inch.
"""

import html
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, override

import numpy as np

from pymc_theories.display import Backend
from pymc_theories.errors import check_choice


class Dialect:
    """Draw with matplotlib, at 100 pixels an inch. Another library overrides all of this."""

    name = "matplotlib"
    down_marker = "v"
    point = 0.72
    """The size of a pixel in the library's units."""
    line_options: Mapping[str, Any] = {"solid_capstyle": "butt"}
    title_options: Mapping[str, Any] = {}
    legend_options: Mapping[str, Any] = {
        "fontsize": 12 * point,
        "title_fontsize": 12 * point,
        "frameon": False,
        "alignment": "left",
    }

    def __init__(self) -> None:
        self.draw = import_module(f"arviz_plots.backend.{self.name}")

    def literal(self, text: str) -> str:
        """Keep a name from being read as markup."""
        return text.replace("$", r"\$")

    def figure_options(self, width: float, height: float, shape: tuple[int, int]) -> dict[str, Any]:
        """Give the arguments that make a figure of a size in pixels."""
        return {"figsize": (width / 100, height / 100), "layout": "constrained"}

    def lay_out(self, figure: Any, height: float, title: str) -> None:
        """Set the height, the margins and the look of the axes, once all is drawn."""
        from matplotlib.ticker import AutoLocator

        figure.set_figheight(height / 100)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
            if isinstance(axes.xaxis.get_major_locator(), AutoLocator):
                axes.locator_params(axis="x", nbins=12 // axes.get_gridspec().ncols)

    def named(self, label: str) -> dict[str, Any]:
        """Give the arguments that tie a mark to its entry in the legend."""
        return {"label": label}

    def key_options(self, label: str) -> dict[str, Any]:
        """Give the further arguments of that entry."""
        return dict(self.line_options)

    def boxes(self, target: Any, edges: np.ndarray, colors: Sequence[str], alpha: Any) -> None:
        """Fill rectangles, each a row of left, right, bottom and top."""
        from matplotlib.collections import PolyCollection

        corners = edges[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
        target.add_collection(
            PolyCollection(list(corners), facecolors=colors, alpha=alpha, linewidths=0, zorder=1)
        )

    def log_x(self, target: Any, limits: tuple[float, float]) -> None:
        """Make the x axis logarithmic."""
        target.set(xscale="log", xlim=limits)
        target.tick_params(axis="x", which="minor", labelbottom=False)


class Plotly(Dialect):
    """Draw with plotly."""

    name = "plotly"
    down_marker = "triangle-down"
    point = 1.0
    line_options: Mapping[str, Any] = {}
    title_options: Mapping[str, Any] = {"color": None, "y": 1, "yanchor": "top", "pad_t": 34}
    legend_options: Mapping[str, Any] = {"legend_tracegroupgap": 0}

    @override
    def literal(self, text: str) -> str:
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    @override
    def figure_options(self, width: float, height: float, shape: tuple[int, int]) -> dict[str, Any]:
        return {
            "figsize": (width, height),
            "figsize_units": "dots",
            "plot_hspace": min(56 / width, 0.5 / shape[1]),
            "vertical_spacing": min(96 / height, 0.6 / shape[0]),
        }

    @override
    def lay_out(self, figure: Any, height: float, title: str) -> None:
        import plotly.io

        if plotly.io.templates.default == "plotly":
            figure.update_layout(template="simple_white")
        # Panel titles are annotations, for which plotly makes no room by itself.
        extra = 18 * max(x.text.count("<br>") for x in figure.layout.annotations)
        top = 56 + extra + 20 * len(title.splitlines())
        figure.update_layout(
            height=height + extra, margin={"l": 20, "r": 20, "t": top, "b": 20}, barmode="overlay"
        )
        figure.update_xaxes(automargin="bottom")
        figure.update_yaxes(automargin=True)

    @override
    def named(self, label: str) -> dict[str, Any]:
        return {"name": label, "legendgroup": label}

    @override
    def key_options(self, label: str) -> dict[str, Any]:
        return {"legendgroup": label}

    @override
    def boxes(self, target: Any, edges: np.ndarray, colors: Sequence[str], alpha: Any) -> None:
        left, right, bottom, top = edges.T
        target.add_bar(
            x=(left + right) / 2,
            width=right - left,
            base=bottom,
            y=top - bottom,
            marker={"color": list(colors), "opacity": alpha, "line_width": 0},
            hoverinfo="skip",
            showlegend=False,
        )

    @override
    def log_x(self, target: Any, limits: tuple[float, float]) -> None:
        target.update_xaxes(type="log", range=np.log10(limits))


def dialect(backend: Backend) -> Dialect:
    """Load a back end, by default the one in ArviZ's rcParams."""
    from arviz_base import rcParams

    name = rcParams["plot.backend"] if backend is None else backend
    check_choice("backend", name, ("matplotlib", "plotly"))
    if name == "matplotlib":
        return Dialect()
    try:
        return Plotly()
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"backend='plotly' needs {error.name}. Run: pip install plotly webcolors"
        ) from error
