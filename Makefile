# Each target installs what it lacks. CMake does the building: see CMakePresets.json.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT ?= Explain in two sentences why the sky is blue.
# Both reach the shell as variables that make has not expanded, so any text is safe in them.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT

CONFIGURE = cmake --preset release --log-level=WARNING \
	-DCMAKE_CXX_COMPILER_LAUNCHER="$$(command -v ccache)"
WITH_PYTHON = -DHEDDLE_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
WITH_TESTS = -DHEDDLE_BUILD_TESTS=ON -DHEDDLE_BUILD_EXAMPLES=ON -DHEDDLE_WERROR=ON

.PHONY: build run python test test-release sanitize lint format clean venv configure-all
.NOTPARALLEL:

# Leaves build/bin/heddle.
build:
	@scripts/install.sh build
	@test -f build/build.ninja || $(CONFIGURE)
	cmake --build build --target bin/heddle

run: build
	build/bin/heddle generate "$$MODEL" --prompt "$$PROMPT"

# Leaves .venv, with the heddle package and the libraries that it is tested against.
python: venv
	@scripts/install.sh build
	$(CONFIGURE) $(WITH_PYTHON)
	cmake --build build --target heddle_python

# The sanitizers' builds start at once, on whatever the other steps leave idle. The last line reports
# any error of theirs.
test:
	@scripts/install.sh build test
	nice -n 19 scripts/sanitize.sh --build >/dev/null 2>&1 & \
	  $(MAKE) --no-print-directory test-release; status=$$?; wait; exit $$status
	scripts/sanitize.sh

test-release: configure-all
	cmake --build build
	scripts/lint.sh
	scripts/test.sh

sanitize:
	@scripts/install.sh build test
	scripts/sanitize.sh

lint: configure-all
	scripts/lint.sh

format: venv
	@scripts/install.sh lint
	scripts/lint.sh --format

clean:
	rm -rf build build-asan build-tsan

venv:
	@scripts/venv.sh

configure-all: venv
	@scripts/install.sh build test lint webgpu hip llama
	$(CONFIGURE) $(WITH_PYTHON) $(WITH_TESTS)
