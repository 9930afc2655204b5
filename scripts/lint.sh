#!/usr/bin/env bash
# Runs every formatter's check and every linter, and fails at the end if any of them did.
# With --format it rewrites the sources instead.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t cpp_files < <(find . -name 'build*' -type d -prune -o -name '.?*' -prune -o \
  -path ./shared -prune -o \( -name '*.cpp' -o -name '*.h' \) -print)

if [[ ${1:-} == --format ]]; then
  clang-format-19 -i "${cpp_files[@]}"
  .venv/bin/ruff check --quiet --select I --fix .
  .venv/bin/ruff format --quiet .
  exit
fi

status=0
clang-format-19 --dry-run --Werror "${cpp_files[@]}" || status=1
.venv/bin/ruff format --check . || status=1
.venv/bin/ruff check . || status=1
.venv/bin/python -m mypy || status=1
.venv/bin/python scripts/tidy.py || status=1
exit "$status"
