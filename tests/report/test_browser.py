"""Open the report and a plotly figure in headless Chromium, which `make test-slow` sets up."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import pymc_theories as pmt
from pymc_theories.report.page import write_sections
from tests.plots import cases
from tests.report import awkward

pytestmark = pytest.mark.slow

# The report allows no script of its own, so a frame around it does the looking.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><pre id="seen"></pre>
<iframe src="page.html" width="{width}" height="800"></iframe>
<script>onload = () => setTimeout(() => {{
  const inner = frames[0], all = x => [...inner.document.querySelectorAll(x)];
  seen.textContent = JSON.stringify({{{questions}}});
}}, 1000)</script>"""


def browse(folder, name, flag):
    """Open a file in Chromium, and give what it prints."""
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert browser, "No Chromium is on the PATH. Run: make chromium"
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", flag]
    flags += ["allow-file-access-from-files", "virtual-time-budget=10000"]
    flags += [f"user-data-dir={folder / 'profile'}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags), (folder / name).as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return done.stdout


def look(folder, width=1000, **questions):
    """Evaluate JavaScript expressions on page.html."""
    asked = ", ".join(f"{name}: {code}" for name, code in questions.items())
    (folder / "frame.html").write_text(FRAME.format(width=width, questions=asked))
    dom = browse(folder, "frame.html", "dump-dom")
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom, re.S)[1]))


@pytest.mark.parametrize("width", [1000, 360])
def test_the_report_shows_whole_offline_with_names_as_text(tmp_path, width):
    cases.crowded().report(tmp_path / "page.html")
    seen = look(
        tmp_path,
        width,
        text="inner.document.body.innerText",
        scripts="all('script').length",
        decoded="all('img').map(x => x.complete && x.naturalWidth > 0)",
        fetched="inner.performance.getEntriesByType('resource').length",
        overflow="all('html')[0].scrollWidth - all('html')[0].clientWidth",
        broken="all('a').filter(x => !all(x.hash).length).length",
        styled="inner.getComputedStyle(all('table')[0]).borderCollapse",
    )
    text = seen.pop("text")
    assert [name for name in cases.NAMES if name not in text] == []
    expected = {"scripts": 0, "fetched": 0, "overflow": 0, "broken": 0, "styled": "collapse"}
    assert seen == expected | {"decoded": [True] * 7}


def test_paper_has_nothing_folded_away_or_cut_off(tmp_path):
    write_sections(tmp_path / "page.html", "Awkward", awkward.sections())
    overflow = "all('html')[0].scrollWidth - all('html')[0].clientWidth"
    assert look(tmp_path, 360, overflow=overflow) == {"overflow": 0}
    browse(tmp_path, "page.html", f"print-to-pdf={tmp_path / 'page.pdf'}")
    awkward.assert_printed_whole(tmp_path / "page.pdf")


def test_plotly_draws_names_as_text(tmp_path):
    pmt.plot_trajectory(cases.crowded(), backend="plotly").savefig(tmp_path / "page.html")
    seen = look(tmp_path, keys="all('.legendtext').map(x => x.textContent)")
    assert {name for name in cases.NAMES if len(name) < 26} < set(seen["keys"])
