"""A report that is hard to set: markup, any script, and text and tables too large for a page."""

import re
import subprocess

import numpy as np
import pandas as pd

from pymc_theories.report.blocks import Folded, Listing, Paragraph, Section, Table, Verbatim
from tests.plots.cases import NAMES

TEXTS = [*NAMES, "a|b", "*a*", "_a_", "[a](b)", "![a](b)", "`a`", "```", "&amp;", "# a #", "1. a"]
TEXTS += ["- a", "+ a", "> a", "---", "===", "2)", "~~a~~", "a\\", "www.example.org", "<!-- a"]
TEXTS += [r"\end{document}", r"\undefined", "50% {a", "^^5c", "a--b,,c''d", "α ≥ 0", "Жук שלום 🙂"]
CONTROLS = "nul\x00 bell\x07 escape\x1b reversed\u202e"
SPELT = r"nul\x00 bell\x07 escape\x1b reversed\u202e"
WIDE = pd.DataFrame(np.arange(80).reshape(2, 40) + 10_000.5).add_prefix("measurement_")
LONG = pd.DataFrame({"row": np.arange(150) + 700_000})


def texts(own=(*TEXTS, CONTROLS)):
    """Put each text in every place that text can stand."""
    for text in own:
        table = pd.DataFrame({text: [text]}, pd.Index([text], name=text))
        inner = [Verbatim(text, "#3f90da"), Listing([text]), Table(table)]
        yield Section(text, [Paragraph(text), Paragraph(text, True), Folded(text, inner)])


def sections():
    essay = pd.DataFrame({"essay": ["word " * 3000 + "ESSAYEND"], "hash": ["W" * 300]})
    unbroken = ["x" * 3000 + " WORDEND", "1," * 1000 + " LINEEND"]
    large = [*map(Table, (WIDE, LONG, essay)), Paragraph(unbroken[0]), Verbatim(unbroken[1])]
    return [*texts(), Section("Large", [Folded("Folded", large)])]


def assert_printed_whole(pdf):
    """Every cell and the end of each long text is on paper, inside the margins."""
    command = ["pdftotext", "-bbox", pdf, "-"]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    width, height = map(float, re.search(r'width="(.*?)" height="(.*?)"', found).groups())
    words = re.findall(r'xMax="(.*?)" yMax="(.*?)">(.*?)</word>', found)
    assert [x for right, low, x in words if float(right) > width - 20 or float(low) > height] == []
    expected = {f"{x:.3f}" for x in WIDE.to_numpy().ravel()} | {*map(str, LONG["row"])}
    assert expected | {"ESSAYEND", "WORDEND", "LINEEND"} <= {x for *_, x in words}
