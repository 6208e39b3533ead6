# Each target installs what it lacks, then builds. docs/building.md describes them.

BUILD = build
VENV = .venv
SYSTEM := $(shell uname -s)
ifeq ($(SYSTEM),Darwin)
# Apple's own Python is too old, and its compiler has warnings that nobody has seen yet.
PYTHON := $(shell brew --prefix 2>/dev/null)/opt/python@3.12/bin/python3.12
WARNINGS_AS_ERRORS = OFF
else
PYTHON = $(firstword $(wildcard /usr/bin/python3) python3)
WARNINGS_AS_ERRORS = ON
endif
DIST = dist
BENCH_VENV = .venv-bench
BENCH_PYTHON = $(BENCH_VENV)/bin/python
# For test-gpu, such as "vulkan:nvidia opencl:nvidia". Without any, it takes the software devices.
DEVICES =
# For fuzz: the time that each target gets.
FUZZ_SECONDS = 900
FUZZ_TARGETS = onnx tflite compiled arrays frames options
SANITIZERS = address thread
# For the demo. They reach it through the environment, so that a path may hold spaces and quotes.
MODEL =
IMAGE =
LABELS =
export BUILD VENV PYTHON MODEL IMAGE LABELS

# Checkouts in different folders share their compiled objects.
export CCACHE_BASEDIR = $(CURDIR)
export CCACHE_NOHASHDIR = 1
export HF_HUB_DISABLE_TELEMETRY = 1
export ORT_DISABLE_TELEMETRY = 1

absolute = $(if $(filter /%,$(1)),$(1),$(CURDIR)/$(1))
CONFIGURE = cmake -S . -B "$(BUILD)" -G Ninja --log-level=WARNING -DSTROP_BUILD_PYTHON=ON \
	-DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	-DPython_EXECUTABLE="$(call absolute,$(VENV))/bin/python" $(CMAKE_ARGS)
# The executables that Python did not start look for NVRTC here.
WITH_NVRTC = STROP_PACKAGE_PATH="$$(echo "$(call absolute,$(VENV))"/lib/python*/site-packages)"
WITH_STROP = $(WITH_NVRTC) PYTHONPATH="$(call absolute,$(BUILD))/python" \
	STROP_EXECUTABLE="$(call absolute,$(BUILD))/bin/strop"
PYTEST = $(WITH_STROP) "$(VENV)/bin/python" -m pytest -ra
# pip's builds then have the compiler's name and the flags of `make test`, and so find its objects in ccache.
AS_TESTED = CXX="$${CXX:-c++}" CMAKE_ARGS="-DSTROP_WARNINGS_AS_ERRORS=$(WARNINGS_AS_ERRORS) $(CMAKE_ARGS)"
# These follow STROP_TEST_DEVICE.
GPU_TESTS = tests/conformance tests/compile/test_gpu_plans.py tests/python/test_half_precision.py \
	$(patsubst %,tests/import/test_%.py,control_flow data_sizes dynamic_shapes)

.PHONY: all configure demo wheel runtime-aarch64 build-tests test test-models test-pytorch test-gpu test-install \
	test-long fuzz sanitize lint-tools lint format \
	bench-environment bench bench-quantised bench-measuring bench-tuning bench-interruption bench-arm bench-gpu \
	bench-cuda check-cuda sanitize-cuda check-mac check-macos clean
.NOTPARALLEL:

all: configure
	@scripts/install-requirements "$(VENV)" agents
	$(CONFIGURE) -DSTROP_PORTABLE_AGENTS=ON
	cmake --build "$(BUILD)"

configure:
	@scripts/install-packages build
	@scripts/install-requirements "$(VENV)" build
	$(CONFIGURE)

demo: configure
	@scripts/install-requirements "$(VENV)" demo
	cmake --build "$(BUILD)" --target bin/strop
	@PYTHONPATH=examples "$(VENV)/bin/python" -m demo --strop "$(BUILD)/bin/strop" --folder "$(BUILD)/demo" \
		$${MODEL:+"--model=$$MODEL"} $${IMAGE:+"--image=$$IMAGE"} $${LABELS:+"--labels=$$LABELS"}

wheel:
	@scripts/install-packages build
	@scripts/install-requirements "$(VENV)" agents wheel
	$(AS_TESTED) scripts/make-wheel "$(VENV)" "$(DIST)"

runtime-aarch64:
	@scripts/install-packages build board
	@scripts/install-requirements "$(VENV)" wheel
	scripts/make-board-runtime "$(VENV)" "$(DIST)/aarch64"

build-tests:
	@scripts/install-packages build test
	@scripts/install-requirements "$(VENV)" build test
	$(CONFIGURE) -DSTROP_BUILD_TESTS=ON -DSTROP_WARNINGS_AS_ERRORS=$(WARNINGS_AS_ERRORS)
	cmake --build "$(BUILD)"

test: build-tests
	$(WITH_NVRTC) ctest --test-dir "$(BUILD)" --parallel 2 --output-on-failure --no-tests=error
	$(PYTEST) tests --ignore=tests/install -m "not large"
ifeq ($(SYSTEM),Darwin)
	@echo "SKIPPED the random graphs on the stand-ins, which need Linux"
else
	"$(BUILD)/tests/standin/with-cuda" env $(PYTEST) tests/conformance/test_random_graphs.py -k cuda
endif

test-models: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m pytest -ra tests/models

test-pytorch: configure bench-environment
	cmake --build "$(BUILD)"
	$(WITH_STROP) "$(BENCH_PYTHON)" -m pytest -ra tests/pytorch
	$(WITH_STROP) "$(BENCH_PYTHON)" -m pytest -ra tests/docs/test_snippets.py -k pytorch

test-gpu: build-tests bench-environment
	@set -e; devices="$(DEVICES)"; \
	[ -n "$$devices" ] || devices=$$("$(BUILD)/bin/strop" devices | awk '/^[a-z]+:[0-9]+ .* software/ { print $$1 }'); \
	[ -n "$$devices" ] || { echo "error: there is no software device. Name a GPU in DEVICES." >&2; exit 1; }; \
	for device in $$devices; do \
		echo "Testing $$device"; \
		export STROP_TEST_DEVICE="$$device"; \
		$(WITH_NVRTC) "$(BUILD)/tests/generate_test" || status=1; \
		$(PYTEST) $(GPU_TESTS) || status=1; \
		$(WITH_STROP) "$(BENCH_PYTHON)" -m pytest -ra tests/models || status=1; \
	done; exit $${status:-0}

test-long: build-tests
	STROP_TEST_LONG=1 scripts/pytest-on-small-disk env $(PYTEST) -s tests/reliability/test_long_runs.py

fuzz:
	@scripts/install-packages build fuzz
	@scripts/install-requirements "$(VENV)" test
	scripts/fuzz "$(BUILD)/fuzz" "$(VENV)/bin/python" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

sanitize:
	@scripts/install-packages build test
	@scripts/install-requirements "$(VENV)" build test
	$(WITH_NVRTC) scripts/sanitize "$(call absolute,$(BUILD))/sanitize" "$(call absolute,$(VENV))/bin/python" $(SANITIZERS)

test-install:
	@scripts/install-packages build test
	@scripts/install-requirements "$(VENV)" test wheel
	$(AS_TESTED) "$(VENV)/bin/python" -m pytest -ra tests/install

lint-tools:
	@scripts/install-packages lint
	@scripts/install-requirements "$(VENV)" lint

lint: build-tests lint-tools
	scripts/lint $(FILES)

format:
	@scripts/install-packages build lint
	@scripts/install-requirements "$(VENV)" lint
	scripts/lint --fix $(FILES)

bench-environment:
ifeq ($(BENCH_PYTHON),$(BENCH_VENV)/bin/python)
	@scripts/install-requirements "$(BENCH_VENV)" bench
endif

bench: all bench-environment
ifeq ($(BENCH_PYTHON),$(BENCH_VENV)/bin/python)
	@scripts/install-requirements "$(BENCH_VENV)" openvino
	@scripts/install-requirements "$(BENCH_VENV)" tvm || echo "Apache TVM did not install, and is left out."
endif
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench --build-dir "$(BUILD)" $(BENCH_ARGS)

bench-quantised: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.quantised --models-dir "$(BUILD)/models" $(BENCH_ARGS)

bench-measuring: all bench-environment
ifeq ($(BENCH_PYTHON),$(BENCH_VENV)/bin/python)
	@scripts/install-requirements "$(BENCH_VENV)" openvino
endif
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.measuring --models-dir "$(BUILD)/models" $(BENCH_ARGS)

bench-tuning: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.tuning --models-dir "$(BUILD)/models" $(BENCH_ARGS)

bench-interruption: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.interruption --models-dir "$(BUILD)/models" $(BENCH_ARGS)

bench-arm: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.arm --build-dir "$(BUILD)" $(BENCH_ARGS)

bench-gpu: all bench-environment
ifeq ($(BENCH_PYTHON),$(BENCH_VENV)/bin/python)
	@scripts/install-requirements "$(BENCH_VENV)" gpu-peers || echo "ncnn and IREE did not install, and are left out."
endif
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.gpu --models-dir "$(BUILD)/models" $(BENCH_ARGS)

bench-cuda: all bench-environment
	$(WITH_STROP) "$(BENCH_PYTHON)" -m bench.cuda $(BENCH_ARGS)

check-cuda: override DEVICES = cuda
check-cuda: test-gpu
	$(WITH_STROP) "$(VENV)/bin/python" tests/runtime/cuda_checks.py
	$(WITH_STROP) "$(BENCH_PYTHON)" -m pytest -ra tests/python/test_cuda_tensors.py
	$(MAKE) bench-cuda

check-mac: build-tests
	$(WITH_STROP) "$(VENV)/bin/python" -m bench.mac --build-dir "$(BUILD)" $(CHECK_ARGS)

sanitize-cuda: build-tests
	$(WITH_NVRTC) scripts/sanitize-cuda "$(BUILD)/tests/generate_test"

check-macos:
	@scripts/install-packages build test
	@scripts/install-requirements "$(VENV)" build agents
	"$(VENV)/bin/python" scripts/check_macos.py
	"$(VENV)/bin/python" scripts/check_macos.py --architecture aarch64 --whole "$(BUILD)/macos"

clean:
	rm -rf "$(BUILD)"
