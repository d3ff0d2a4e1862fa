"""The package installs outside the checkout, and runs the README's example there."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The calls that need the newest features of xarray, pandas and ArviZ.
FURTHER = """
result.save("result.nc")
pmt.to_latex(pmt.load("result.nc")), pmt.to_markdown(result), result.criteria()
ledger = pmt.Ledger("ledger.nc")
ledger.add(pmt.Study("training", model), theories, random_seed=1)
print(pmt.load("ledger.nc"))
"""


def test_every_import_is_declared():
    extras = [x for extra in PROJECT["optional-dependencies"].values() for x in extra]
    declared = {
        re.match(r"[\w-]+", x)[0].replace("-", "_") for x in PROJECT["dependencies"] + extras
    }
    imported = {
        name.partition(".")[0]
        for path in (ROOT / "pymc_theories").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if hasattr(node, "module") else [x.name for x in node.names])
    }
    assert imported - sys.stdlib_module_names - declared == {"pymc_theories"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git", "lowest versions"])
def test_an_install_runs_the_readme(source, tmp_path):
    def run(*command):
        environment = {k: x for k, x in os.environ.items() if k != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    run(sys.executable, "-m", "venv", "fresh")
    python, package, pins = tmp_path / "fresh/bin/python", f"git+{ROOT.as_uri()}", []
    if source != "git":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        [package] = tmp_path.glob("*.whl")
    if source == "lowest versions":
        pins = [x.partition(",")[0].replace(">=", "==") for x in PROJECT["dependencies"]]
    run(python, "-m", "pip", "install", "--no-compile", package, *pins)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert "The data favour 'helps'" in run(python, "-c", example + FURTHER)
    assert (tmp_path / "report.html").stat().st_size > 10_000
