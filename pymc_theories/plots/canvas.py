"""A PlotCollection's panels, with the marks that the plots share. Sizes are in pixels."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_theories.display import Backend
from pymc_theories.plots.dialects import Dialect, dialect
from pymc_theories.plots.style import CROSS, DOWN, FAINT, INK, SOLID, Pen, figure_title

if TYPE_CHECKING:
    import arviz_plots

WIDTH = 860
LINE = 16
"""The height of a line of text."""

type Limits = tuple[float, float]
type PlotCollection = arviz_plots.PlotCollection
"""An alias is evaluated lazily, so a plot's signature can be read without importing ArviZ."""


def finite(values: ArrayLike) -> np.ndarray:
    """Replace infinities by NaN, which every back end leaves out."""
    array = np.atleast_1d(np.asarray(values, float))
    return np.where(np.isfinite(array), array, np.nan)


def limits(*values: ArrayLike, below: float = 0.05, above: float = 0.05) -> Limits:
    """Span the finite values, with margins given as shares of their range."""
    known = np.concatenate([finite(x).ravel() for x in values])
    known = known[~np.isnan(known)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    if high - low <= 1e-9 * abs(high):
        low, high = low - 0.5, high + 0.5
    return low - below * (high - low), high + above * (high - low)


def rows_height(texts: Iterable[str], least: float = 34) -> float:
    """Give the height of a panel that has a labelled row for each text."""
    lines = [text.count("\n") + 1 for text in texts]
    return 100 + len(lines) * max(least, LINE * max(lines, default=1) + 8)


def _log_ticks(low: float, high: float) -> list[float]:
    """Choose up to twelve round numbers for a logarithmic axis."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    steps = [1] if len(decades) > 4 else [1, 2, 5] if high > 8 * low else range(1, 10)
    ticks = [x for x in np.outer(decades, steps).ravel() if low <= x <= high]
    return ticks[:: len(ticks) // 12 + 1]


class Panel:
    """One pair of axes. All text is drawn literally.

    Attributes
    ----------
    is_left, is_lowest : bool
        Whether it begins its row, and ends its column. Only such a panel names a shared axis.
    """

    def __init__(self, target: Any, dialect: Dialect, is_left: bool, is_lowest: bool) -> None:
        self.target, self._dialect, self._draw = target, dialect, dialect.draw
        self.is_left, self.is_lowest = is_left, is_lowest
        self._draw.ticklabel_props(target, size=12 * dialect.point)
        self.depth = 0.0
        """The height of its upright tick labels."""

    def line(
        self, x: ArrayLike, y: ArrayLike, pen: Pen, width: float = 2, alpha: float = 1
    ) -> None:
        """Join points. A NaN leaves a gap."""
        self._draw.line(
            finite(x),
            finite(y),
            self.target,
            color=pen.color,
            alpha=alpha,
            width=width * self._dialect.point,
            linestyle=pen.dash,
            **self._dialect.line_options,
            **self._named(pen),
        )

    def segments(
        self, x: tuple[Any, Any], y: tuple[Any, Any], pen: Pen, width: float = 2, alpha: float = 1
    ) -> None:
        """Draw solid lines from the first of `x` and `y` to the second."""
        x0, x1, y0, y1, gap = np.broadcast_arrays(*map(finite, (*x, *y, np.nan)))
        paths = np.c_[x0, x1, gap].ravel(), np.c_[y0, y1, gap].ravel()
        self.line(*paths, pen.plain, width, alpha)

    def points(self, x: ArrayLike, y: ArrayLike, pen: Pen, size: float = 9) -> None:
        """Mark points."""
        self._draw.scatter(
            *np.broadcast_arrays(finite(x), finite(y)),
            self.target,
            color=pen.color,
            width=2 * self._dialect.point if pen.marker == CROSS else 0,
            size=(size * self._dialect.point) ** 2,
            marker=self._dialect.down_marker if pen.marker == DOWN else pen.marker,
            **self._named(pen),
        )

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, pen: Pen, alpha: float = 0.25
    ) -> None:
        """Fill between two curves, where both are known."""
        curves = np.array(np.broadcast_arrays(finite(x), finite(low), finite(high)))
        known = curves[:, ~np.isnan(curves).any(0)]
        self._draw.fill_between_y(
            *known, self.target, color=pen.color, alpha=alpha, **self._named(pen)
        )

    def boxes(self, x: tuple[Any, Any], y: tuple[Any, Any], colors: Any, alpha: Any = 1.0) -> None:
        """Fill rectangles behind the other marks. All the arguments broadcast together."""
        *edges, colors, alpha = (
            part.ravel() for part in np.broadcast_arrays(*map(finite, (*x, *y)), colors, alpha)
        )
        if (known := ~np.isnan([*edges, alpha]).any(0)).any():
            self._dialect.boxes(
                self.target, np.transpose(edges)[known], colors[known].tolist(), alpha[known]
            )

    def text(self, x: float, y: float, text: str, align: str = "center", size: int = 12) -> None:
        """Write at a point. `align` names the side of the text that lies there."""
        pad = "\N{NO-BREAK SPACE}" * 2 * (align != "center")
        self._draw.text(
            x,
            y,
            self._dialect.literal("\n".join(f"{pad}{line}{pad}" for line in text.split("\n"))),
            self.target,
            color=INK,
            size=size * self._dialect.point,
            horizontal_align=align,
        )

    def rule(self, x: ArrayLike, y: ArrayLike, dash: str = SOLID) -> None:
        """Draw a faint line of reference between two points."""
        x, y = np.broadcast_arrays(x, y)
        self.line(x, y, Pen(FAINT, dash=dash), 1)

    def frame(
        self, x: Limits, y: Limits | None = None, title: str = "", log_x: bool = False
    ) -> None:
        """Set the limits and the title."""
        if log_x:
            self._dialect.log_x(self.target, x)
            at = _log_ticks(*x)
            self.ticks("x", at, [f"{value:g}" for value in at])
        else:
            self._draw.xlim(x, self.target)
        if y is not None:
            self._draw.ylim(y, self.target)
        if title:
            self._write(self._draw.title, title)

    def name_axes(self, x: str = "", y: str = "") -> None:
        """Say what the axes measure. The panels of a row share the name of the y axis."""
        if x:
            self._write(self._draw.xlabel, x)
        if y and self.is_left:
            self._write(self._draw.ylabel, y)

    def ticks(self, axis: str, at: ArrayLike, texts: Sequence[str], rotation: float = 0) -> None:
        """Label places on the "x" or the "y" axis."""
        place = self._draw.xticks if axis == "x" else self._draw.yticks
        shown = [self._dialect.literal(text) for text in texts]
        place(np.asarray(at, float).tolist(), shown, self.target, rotation=rotation)
        if rotation:
            self.depth = 6.5 * max(len(line) for text in texts for line in text.split("\n"))

    def rows(self, texts: Sequence[str]) -> Limits:
        """Make a row for each text at y = 0, 1, ... from the top down, and give the limits."""
        span = len(texts) - 0.5, -0.5
        self.ticks("y", range(len(texts)), texts if self.is_left else [""] * len(texts))
        self._draw.ylim(span, self.target)
        return span

    def _write(self, write: Any, text: str) -> None:
        write(self._dialect.literal(text), self.target, size=13 * self._dialect.point)

    def _named(self, pen: Pen) -> dict[str, Any]:
        return self._dialect.named(self._dialect.literal(pen.label))


class Canvas:
    """A figure with a panel for each of `facets`, filled row by row.

    Parameters
    ----------
    data : Dataset
        The numbers shown, which the PlotCollection keeps.
    facets : (str, sequence)
        The name of the dim that the panels run along, and their labels.
    height : float
        Of each row of panels.
    columns : int
        The most panels in a row.
    title, caveat : str
        What stands above the panels.
    """

    def __init__(
        self,
        data: xr.Dataset,
        backend: Backend,
        height: float,
        facets: tuple[str, Sequence[Any]] = ("panel", [0]),
        *,
        columns: int = 3,
        title: str = "",
        caveat: str = "",
    ) -> None:
        self._dialect = dialect(backend)
        import arviz_plots

        dim, names = facets
        self._title = title = figure_title(title, caveat)
        self.columns = min(columns, len(names))
        shape = -(-len(names) // self.columns), self.columns
        self._height = height * shape[0] + (title.count("\n") + 2) * LINE * bool(title)
        self._collection = arviz_plots.PlotCollection.wrap(
            xr.Dataset({"panel_": (dim, np.zeros(len(names)))}, {dim: list(map(str, names))}),
            cols=[dim],
            col_wrap=self.columns,
            backend=self._dialect.name,
            figure_kwargs=self._dialect.figure_options(WIDTH, self._height, shape),
        )
        self._collection.data = data
        if title:
            self._collection.add_title(
                self._dialect.literal(title),
                size=13 * self._dialect.point,
                **self._dialect.title_options,
            )
        self.panels = [
            Panel(target, self._dialect, i % self.columns == 0, i + self.columns >= len(names))
            for i, target in enumerate(self._collection.viz["plot"].values)
        ]

    def legend(self, pens: Iterable[Pen], title: str = "", width: float = 3) -> None:
        """Add a key of lines beside the panels."""
        pens, own = list(pens), self._dialect
        texts = [own.literal(pen.label) for pen in pens]
        keys = [
            {"color": pen.color, "linestyle": pen.dash, "width": width * own.point}
            | own.key_options(text)
            for pen, text in zip(pens, texts, strict=True)
        ]
        own.draw.legend(
            self._collection,
            keys,
            texts,
            title=own.literal(title),
            update_visuals=False,
            **own.legend_options,
        )
        lines = sum(text.count("\n") + 1.45 for text in [title, *(pen.label for pen in pens)])
        self._height = max(self._height, 120 + LINE * lines)

    def finish(self) -> PlotCollection:
        """Make room for the legend and the upright labels, and give the PlotCollection."""
        depth = max(panel.depth for panel in self.panels)
        self._dialect.lay_out(self._collection.get_viz("figure"), self._height + depth, self._title)
        return self._collection
