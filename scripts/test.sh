#!/usr/bin/env bash
# Runs the C++ and the Python tests of a finished build, and fails at the end if any did.
set -euo pipefail
cd "$(dirname "$0")/.."

has_system_nvrtc() {
  compgen -G "${CUDA_PATH:-${CUDA_HOME:-/usr/local/cuda}}/lib*/libnvrtc.so.1[23]" >/dev/null ||
    grep -q 'libnvrtc\.so\.1[23]' <(PATH="$PATH:/sbin" ldconfig -p)
}

if ! has_system_nvrtc; then
  for wheel in "$PWD"/.venv/lib/python*/site-packages/nvidia/{cuda_nvrtc,cu13}; do
    if [[ -d $wheel/lib ]]; then export CUDA_PATH=$wheel; fi
  done
fi

status=0
# The suites run on the devices that they find, so they would pass without this one.
devices=$(build/bin/heddle devices)
if ! grep -q '^webgpu:0' <<<"$devices"; then
  grep '^webgpu' <<<"$devices" >&2
  status=1
fi
if [[ $(uname -m) == x86_64 ]] && ! grep -q ': hip$' <(ctest --test-dir build --show-only); then
  echo "The hip tests were not built: CMake did not find hiprtc and AMD's headers" >&2
  status=1
fi
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
# The processes fill the cores, so PyTorch's own threads would only spin against each other.
OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses "$(nproc)" --maxprocesses 4 \
  --dist loadfile || status=1
exit "$status"
