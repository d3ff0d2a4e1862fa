# The linters that CI runs, from the environment that `make lint` sets up in .venv.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
