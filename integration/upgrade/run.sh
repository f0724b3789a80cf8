#!/usr/bin/env bash
# Upgrades a running install of an earlier revision to this checkout. usage: run.sh [REVISION [PYTEST ARGUMENTS]]
set -euo pipefail
cd "$(dirname "$0")/../.."

released=9ac0fdf
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "${1:-$released}" | tar -x -C "$old"
UV_PROJECT_ENVIRONMENT=$old/.venv .tools/bin/uv sync --quiet --frozen --no-dev --no-editable --project "$old" \
    --python .venv/bin/python --no-python-downloads
OLD_PYTHON=$old/.venv/bin/python .venv/bin/pytest -q --tb=short integration/upgrade "${@:2}"
