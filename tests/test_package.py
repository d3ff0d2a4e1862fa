"""What holds for the package as a whole. import-linter checks its layers."""

import inspect
import re
import subprocess
import sys
from annotationlib import Format, get_annotations
from collections import Counter
from pathlib import Path

import pytest

import pymc_theories as pmt

PACKAGE = Path(pmt.__file__).parent


def public_calls():
    for name in pmt.__all__:
        if inspect.isfunction(member := getattr(pmt, name)):
            yield name, member
        else:
            methods = inspect.getmembers(member, inspect.isfunction)
            yield from ((f"{name}.{key}", x) for key, x in methods if not key.startswith("_"))


def test_importing_loads_nothing_until_a_name_is_used():
    code = (
        "import sys, pymc_theories as pmt; assert 'scipy' not in sys.modules; "
        "pmt.Study; assert callable(pmt.evidence); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=PACKAGE.parent)
    assert all(callable(getattr(pmt, name)) for name in pmt.__all__)


def test_no_two_files_share_a_name_and_no_export_hides_a_module():
    names = Counter(path.name for path in PACKAGE.rglob("*.py") if path.stem != "__init__")
    assert [name for name, count in names.items() if count > 1] == []
    assert {path.stem for path in PACKAGE.iterdir()}.isdisjoint(pmt.__all__)


def test_every_call_names_its_keywords():
    assert [
        name for name, call in public_calls() if call.__code__.co_flags & inspect.CO_VARKEYWORDS
    ] == []


@pytest.mark.parametrize(
    ("call", "keyword"), [(pmt.reduce, "method"), (pmt.falsify, "tolerance"), (pmt.recover, "seed")]
)
def test_a_keyword_that_would_do_nothing_is_refused(call, keyword):
    with pytest.raises(TypeError, match=f"{call.__name__}.*{keyword}"):
        call(None, None, **{keyword: 1})


def test_every_class_that_a_call_returns_is_exported():
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    own = set(re.findall(r"^class (\w+)", source, re.M))
    returned = {
        word
        for name, call in public_calls()
        if name != "Study.build"  # The package's own way to a unit's graph.
        for word in re.findall(
            r"\w+", get_annotations(call, format=Format.STRING).get("return", "")
        )
    }
    assert {"Comparison", "Recovery", "Search"} <= returned & own <= set(pmt.__all__)
