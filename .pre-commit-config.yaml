# After scripts/setup: .venv/bin/pre-commit install
# The hooks run from .venv, so they have the versions in requirements-dev.txt, as CI does.
repos:
  - repo: local
    hooks:
      - id: ruff-fix
        name: ruff check --fix
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: lint
        name: scripts/lint
        entry: scripts/lint
        language: system
        pass_filenames: false
