BIN := .venv/bin

# The version in .python-version. Override with `make PYTHON=/path/to/python`.
PYTHON ?= python$(shell cat .python-version)

.PHONY: demo test test-slow lint docs chromium latex speed calibration

demo: .venv/installed
	$(BIN)/python examples/eye_movements.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

test-slow: .venv/installed chromium latex
	$(BIN)/pytest -n 2 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build
	@echo "Open docs/_build/index.html"

# The browser tests need Chromium on the PATH. Root on Debian, as in a container, gets it installed.
chromium:
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null \
	|| { test "$$(id -u)" = 0 && apt-get update -qq && apt-get install -qq -y chromium; } \
	|| { echo "Install Chromium, or put it on the PATH."; exit 1; }

# The tests of the LaTeX report compile it with three engines, and read PDFs with Poppler.
TEX := texlive-latex-recommended texlive-xetex texlive-luatex lmodern fonts-dejavu-core poppler-utils
latex:
	@{ command -v pdflatex && command -v xelatex && command -v lualatex && command -v pdftotext; } >/dev/null \
	|| { test "$$(id -u)" = 0 && apt-get update -qq && apt-get install -qq -y --no-install-recommends $(TEX); } \
	|| { echo "Install TeX Live and Poppler, or put them on the PATH."; exit 1; }

speed: .venv/installed
	$(BIN)/python -m pip install --quiet --group peers
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.calls
	$(BIN)/python -m tests.benchmarks.learners
	$(BIN)/python -m tests.benchmarks.diffusion
	$(BIN)/python -m tests.benchmarks.wall
	$(BIN)/python -m tests.benchmarks.planning
	$(BIN)/python -m tests.benchmarks.linear

calibration: .venv/installed
	$(BIN)/python -m tests.benchmarks.calibration

.venv/installed: pyproject.toml
	@command -v "$(PYTHON)" >/dev/null || { echo "$(PYTHON) was not found. Install it, or run: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable . --group dev
	touch $@
