"""The three formats hold the same content, with text as text."""

import html
import re
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import pymc_theories as pmt
from pymc_theories.report.blocks import Paragraph, Section, figure
from pymc_theories.report.page import write_sections
from tests.comparison.normal import EFFECT, NULL, QUIET, study
from tests.plots import cases
from tests.report import awkward
from tests.report.reading import Page


def rendered(path):
    return (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(path.read_text("utf-8"))
    )


def pieces(markup):
    """List the texts between a page's tags, after its title and links."""
    body = re.split("</h1>(?:<nav>.*?</nav>)?", markup, maxsplit=1)[1]
    return [html.unescape(x.strip()) for x in re.split("<[^>]*>", body) if x.strip()]


def compiled(path, engine):
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, timeout=300, check=False)
    log = path.with_suffix(".log").read_text("utf-8", "replace")
    assert done.returncode == 0, log[-2000:]
    assert re.findall(r"Overfull \\[hv]box.*|Missing character.*", log) == []
    command = ["pdftotext", path.with_suffix(".pdf"), "-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_text_stays_text_wherever_it_stands(tmp_path):
    for name in "a.html", "a.md":
        write_sections(tmp_path / name, "Title", awkward.texts())
    expected = [text for text in [*awkward.TEXTS, awkward.SPELT] for _ in range(10)]
    assert pieces((tmp_path / "a.html").read_text("utf-8")) == expected
    assert pieces(rendered(tmp_path / "a.md")) == expected


@pytest.mark.slow
def test_markdown_holds_what_the_page_does(tmp_path):
    for name in "a.html", "my report.MD":
        cases.two_studies().report(tmp_path / name)
    page, markdown = (tmp_path / "a.html").read_text("utf-8"), rendered(tmp_path / "my report.MD")
    assert pieces(markdown) == pieces(page)
    images = re.findall('src="(.*?)"', markdown)
    assert len(images) == len(Page(page).by_tag["figcaption"]) > 8
    assert all(ElementTree.parse(tmp_path / x).getroot().tag.endswith("svg") for x in images)


def test_figures_never_replace_a_ledger(tmp_path):
    (tmp_path / "a_figures").mkdir()
    sections = [Section("s", [figure("Evidence.", pmt.plot_evidence, cases.plain())])]
    for name, report in (
        ("a_figures/figure-1.svg", "a.md"),
        ("b_figures", "b.md"),
        ("c.tex", "c.tex"),
    ):
        pmt.Ledger(tmp_path / name).register([NULL])
        with pytest.raises(ValueError, match=r"ledger's own file|a file has that name"):
            write_sections(tmp_path / report, "Title", sections)
        assert len(pmt.Ledger(tmp_path / name).theories) == 1
    assert not [*tmp_path.glob("*.md")]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["pdflatex", "xelatex", "lualatex"])
def test_latex_compiles_and_fits_whatever_it_holds(tmp_path, engine):
    codes = [*range(0x3100), *range(0xFB00, 0xFB10), *range(0xFE00, 0xFF10), 0x10FFFF]
    alphabets = Paragraph(" ".join(map(chr, codes)))
    write_sections(tmp_path / "a.tex", "$_", [*awkward.sections(), Section("All", [alphabets])])
    text = compiled(tmp_path / "a.tex", engine)
    awkward.assert_printed_whole(tmp_path / "a.pdf")
    plain = [x for x in [*awkward.TEXTS, "Müller", awkward.SPELT] if x.isascii() and len(x) < 30]
    assert [x for x in plain if "".join(x.split()) not in "".join(text.split())] == []
    assert "[U+7406][U+8AD6]" in "".join(text.split())


@pytest.mark.slow
def test_a_whole_report_compiles(tmp_path):
    bet = pmt.Theory(
        "理論\x07", EFFECT.predictions, authors="Müller & Co", rationale="50% of $x_1$\n#2"
    )
    result = pmt.compare([bet, NULL], study(cases.SITES, name="a_b"), **QUIET)
    result.report(tmp_path / "50% of it.tex", include=[pd.DataFrame()], question="Is {it} so?")
    text = compiled((tmp_path / "50% of it.tex").rename(tmp_path / "a.tex"), "pdflatex")
    assert {"Is {it} so?", "50% of $x_1$", "#2", "Study: a_b"} <= {
        *text.replace("\f", "").split("\n")
    }
    assert f"{result.bayes_factors()['log_bf'].iloc[0]:.3f}" in text
    assert "Posterior of [U+7406][U+8AD6]" in text  # This is in a figure.
