#!/usr/bin/env bash
# Builds the core's tests with each sanitizer and runs them, and fails at the end if any did.
# With --build it only builds them.
set -euo pipefail
cd "$(dirname "$0")/.."

mode=${1:-}

# sanitize PRESET SUITE...
sanitize() {
  local preset=$1 suites
  shift
  suites=$(IFS='|' && echo "$*")
  # GPU drivers do not run under these sanitizers; compute-sanitizer is for a GPU.
  cmake --preset "$preset" --log-level=WARNING -DHEDDLE_WITH_CUDA=OFF -DHEDDLE_WITH_HIP=OFF \
    -DHEDDLE_WITH_WEBGPU=OFF -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" &&
    cmake --build "build-$preset" --target "${@/#/test_}" || return
  [[ $mode == --build ]] ||
    fixed_layout ctest --test-dir "build-$preset" --output-on-failure --no-tests=error \
      --parallel "$(nproc)" --tests-regex "^($suites)$"
}

# Older sanitizers cannot start under the address randomisation of newer kernels.
fixed_layout() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

# It is arithmetic alone, and would take as long as all the others together.
export GTEST_FILTER=-DivisionPass.IsExactForEveryDivisorOfSixteenBits

status=0
sanitize asan base ir runtime cache tuning cpu remote tensor cache_tensor || status=1
# These are slow for their size, and start no threads of their own.
GTEST_FILTER+=':*TooLargeTo*:*ALargeTextFile*:*PastTwoToTheThirtyFirst*'
GTEST_FILTER+=':RandomFusion.FusedEqualsUnfused/check*'
sanitize tsan runtime cache tuning remote tensor cache_tensor data || status=1
exit "$status"
