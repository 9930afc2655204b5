#!/usr/bin/env bash
# Makes .venv, or brings it up to date, with the pinned packages and a path to build/python.
set -euo pipefail
cd "$(dirname "$0")/.."

# Whether an interpreter is new enough, can make environments, and has headers to build against.
suits() {
  "$1" -c '
import ensurepip, os, sys, sysconfig
headers = os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
sys.exit(sys.version_info < (3, 10) or not headers)' 2>/dev/null
}

# Sets `python` to the first of its arguments that suits.
choose() {
  for python in "$@"; do
    if suits "$python"; then return 0; fi
  done
  return 1
}

# Python 3.12 comes first, as the pins were chosen and the figures measured with it.
find_python() {
  local own="${XDG_CACHE_HOME:-$HOME/.cache}/heddle/python3.12" found
  mapfile -t found < <(type -ap python3.12)
  choose "${found[@]}" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12*/bin/python \
    "$own/bin/python" && return
  if command -v micromamba >/dev/null &&
    micromamba create -q -y -p "$own" -c conda-forge python=3.12; then
    choose "$own/bin/python" && return
  fi
  choose python3 /usr/bin/python3 && return
  scripts/install.sh python
  choose /usr/bin/python3 && return
  echo "Install Python 3.10 or later with its venv module and headers, then try again." >&2
  exit 1
}

if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
  find_python
  # .venv may be a link to a folder that outlives the checkout.
  "$python" -m venv --clear "$(readlink -f .venv)"
fi

if ! cmp -s scripts/requirements.txt .venv/requirements.txt; then
  .venv/bin/python -m pip install --quiet --requirement scripts/requirements.txt
  cp scripts/requirements.txt .venv/requirements.txt
fi

packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$PWD/build/python" >"$packages/heddle.pth"
