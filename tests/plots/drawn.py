"""Read back what a figure shows, in the same terms for matplotlib and plotly."""

import html
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import to_hex

BACKENDS = ["matplotlib", "plotly"]


@dataclass
class Mark:
    kind: str
    label: str
    color: str
    xy: np.ndarray


@dataclass
class Drawn:
    """One panel. A box is (left, right, bottom, top, colour), and a text (x, y, string)."""

    title: str = ""
    xlabel: str = ""
    xticks: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    marks: list = field(default_factory=list)
    boxes: list = field(default_factory=list)
    texts: list = field(default_factory=list)

    def all(self, kind, label):
        return [mark.xy for mark in self.marks if (mark.kind, mark.label) == (kind, label)]

    def one(self, kind, label):
        [xy] = self.all(kind, label)
        return xy

    def color(self, label):
        [color] = {mark.color for mark in self.marks if mark.label == label and mark.color}
        return color

    @property
    def widths(self):
        """The signed length of each bar that starts at x = 0."""
        return np.array([left + right for left, right, *_ in self.boxes])

    @property
    def words(self):
        return [text for _, _, text in self.texts]


def panels(collection):
    read = _matplotlib if collection.backend == "matplotlib" else _plotly
    return [read(target) for target in collection.viz["plot"].values]


def legend(collection):
    figure = collection.get_viz("figure")
    if collection.backend == "matplotlib":
        return [_from_matplotlib(text.get_text()) for text in figure.legends[0].get_texts()]
    return [_from_plotly(trace.name) for trace in figure.data if trace.showlegend]


def title(collection):
    figure = collection.get_viz("figure")
    if collection.backend == "matplotlib":
        return _from_matplotlib(figure.get_suptitle())
    return _from_plotly(figure.layout.title.text)


def assert_legible(collection):
    figure = collection.get_viz("figure")
    figure.draw_without_rendering()
    texts = [text for key in figure.legends for text in key.get_texts()] + figure.texts
    for axes in collection.viz["plot"].values:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        for axis in axes.xaxis, axes.yaxis:
            low, high = sorted(axis.get_view_interval())
            texts += [
                tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high
            ]
    boxes = [
        (x.get_text(), x.get_window_extent().padded(-1)) for x in texts if x.get_text().strip()
    ]
    for text, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    assert [(a, b) for (a, x), (b, y) in combinations(boxes, 2) if x.overlaps(y)] == []


def _from_matplotlib(text):
    assert "$" not in text.replace(r"\$", ""), "a bare dollar would start mathematics"
    return text.replace(r"\$", "$").strip("\N{NO-BREAK SPACE}")


def _from_plotly(text):
    text = (text or "").replace("<br>", "\n")
    assert not set(text) & set("<>$"), "plotly would read this as markup"
    return html.unescape(text).strip("\N{NO-BREAK SPACE}")


def _matplotlib(axes):
    plain = _from_matplotlib
    drawn = Drawn(plain(axes.get_title()), plain(axes.get_xlabel()))
    drawn.xticks = {x.get_position()[0]: plain(x.get_text()) for x in axes.get_xticklabels()}
    drawn.rows = [plain(x.get_text()) for x in axes.get_yticklabels()]
    drawn.texts = [(*x.get_position(), plain(x.get_text())) for x in axes.texts]
    for x in axes.lines:
        drawn.marks.append(
            Mark("line", plain(x.get_label()), to_hex(x.get_color()), x.get_xydata())
        )
    for x in axes.collections:
        if isinstance(x, PathCollection):
            xy = np.ma.filled(x.get_offsets(), np.nan)
            drawn.marks.append(
                Mark("points", plain(x.get_label()), to_hex(x.get_facecolor()[0]), xy)
            )
        elif type(x) is PolyCollection:
            for path, color in zip(x.get_paths(), x.get_facecolor(), strict=True):
                (left, bottom), (right, top) = path.vertices[[0, 2]]
                drawn.boxes.append((left, right, bottom, top, to_hex(color)))
        else:
            for path in x.get_paths():
                drawn.marks.append(Mark("band", plain(x.get_label()), "", path.vertices))
    return drawn


def _plotly(target):
    plain, (xaxis, yaxis) = _from_plotly, target.figure.get_subplot(target.row, target.col)
    titles = [
        x.text for x in target.figure.layout.annotations if x.xref == f"{yaxis.anchor} domain"
    ]
    drawn = Drawn(plain("".join(titles)), plain(xaxis.title.text))
    drawn.xticks = dict(zip(xaxis.tickvals or (), map(plain, xaxis.ticktext or ()), strict=True))
    drawn.rows = [plain(text) for text in yaxis.ticktext or ()]
    earlier = None
    for x in target.figure.select_traces(row=target.row, col=target.col):
        xy = np.c_[x.x, x.y]
        if x.type == "bar":
            edges = x.x - x.width / 2, x.x + x.width / 2, x.base, x.base + x.y
            drawn.boxes += zip(*edges, x.marker.color, strict=True)
        elif x.mode == "text":
            drawn.texts.append((*xy[0], plain(x.text[0])))
        elif x.fill == "tonexty":
            drawn.marks.append(Mark("band", plain(x.name), "", np.r_[earlier, xy]))
        elif x.mode == "markers":
            drawn.marks.append(Mark("points", plain(x.name), x.marker.color, xy))
        elif x.name is not None and not x.showlegend:
            drawn.marks.append(Mark("line", plain(x.name), x.line.color, xy))
        earlier = xy
    return drawn
