# Tests, lint and benchmarks. The top Makefile includes this.

CORPUS ?=

PYTEST_ENV = FX=$(abspath $(BUILD)/fx) FX_LIBRARY=$(abspath $(BUILD)/$(SONAME)) \
	FX_SANITIZE=$(SANITIZE) PYTHONDONTWRITEBYTECODE=1
PYTEST_FLAGS = -m pytest -q -c tests/pytest.ini $(PYTEST_ARGS)
# One worker more than there are cores, since fx waits for the disk at every output.
IN_PARALLEL = -n $(shell echo $$(($$(nproc) + 1)))

.PHONY: test test-unit test-cli test-plugin test-install test-interop test-interop-long test-keras2 test-openfl \
	test-flower test-corpus test-cross test-faults test-threads test-threaded-commands coverage \
	fuzz fuzz-each bench lint tidy format

test: all $(UNIT_TESTS)
	@$(MAKE) test-unit
	@$(MAKE) test-cli
	@$(MAKE) test-plugin

test-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

test-cli: $(BUILD)/fx $(BUILD)/fuzz-replay $(MAN_PAGES)
	$(Q)$(PYTEST_ENV) $(PYTHON) $(PYTEST_FLAGS) $(IN_PARALLEL) tests/cli

# A sanitized library needs its runtime loaded first, and Python frees little at its exit.
PRELOAD = $(if $(findstring address,$(SANITIZE)),LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so) \
	ASAN_OPTIONS=detect_leaks=0)

# core/matrix/ with its functions visible, for tests/support/matrix.py.
$(BUILD)/tests/matrix.so: $(wildcard core/matrix/*.c) $(BUILD)/libfx.a
	$(call say,LINK)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $(FX_CPPFLAGS) $(FX_CFLAGS) -fvisibility=default $(FX_LDFLAGS) -o $@ $^ -lm

test-plugin: all $(BUILD)/tests/matrix.so
	$(Q)$(PYTEST_ENV) $(PRELOAD) $(PYTHON) $(PYTEST_FLAGS) tests/plugin

test-install: all
	@.ci/install-packages deb install
	$(Q)$(PYTEST_ENV) $(PYTHON) $(PYTEST_FLAGS) tests/install

test-interop: all $(TOOLS)/interop/ready
	@.ci/install-packages interop
	$(Q)$(PYTEST_ENV) $(TOOLS)/interop/bin/python $(PYTEST_FLAGS) tests/interop

test-interop-long: all $(TOOLS)/pretrained/ready
	$(Q)$(PYTEST_ENV) FX_ALL_MODELS=1 $(TOOLS)/pretrained/bin/python $(PYTEST_FLAGS) \
		tests/interop/test_pretrained.py

# Needs a PYTHON that can import tf_keras and pytest.
test-keras2: all
	$(Q)$(PYTEST_ENV) $(PYTHON) $(PYTEST_FLAGS) tests/interop/keras2_cases.py

OPENFL_RELEASES ?= 1.9 1.7.1
PIP_INSTALL = -m pip install --quiet --constraint tests/federation/constraints.txt
# OpenFL's own pipelines fail under NumPy 2.4.
OPENFL_TEST_PACKAGES = numpy==2.3.5 pytest pytest-xdist
# The parties run from the wheel. It goes into a folder of this build, as builds may share TOOLS.
WHEEL_FOLDER = $(abspath $(BUILD))/federation/wheel
FRESH_VENV = $(abspath $(BUILD))/federation/venv
OPENFL_ENV = $(PYTEST_ENV) FX_WHEEL_FOLDER=$(WHEEL_FOLDER) FX_FRESH_VENV=$(FRESH_VENV)

.PHONY: test-openfl-long installed-wheel

test-openfl: installed-wheel $(OPENFL_RELEASES:%=$(TOOLS)/openfl-%/ready) $(FRESH_VENV)/ready
	$(Q)$(FRESH_VENV)/bin/python $(PIP_INSTALL) --no-deps --force-reinstall $(BUILD)/wheel/*.whl
	$(Q)set -e; for release in $(OPENFL_RELEASES); do \
		echo "OpenFL $$release"; \
		$(OPENFL_ENV) $(TOOLS)/openfl-$$release/bin/python $(PYTEST_FLAGS) $(IN_PARALLEL) \
			--ignore tests/federation/long tests/federation; \
	done

test-openfl-long: installed-wheel $(TOOLS)/openfl-torch/ready
	$(Q)$(OPENFL_ENV) $(TOOLS)/openfl-torch/bin/python $(PYTEST_FLAGS) tests/federation/long

installed-wheel: all wheel
	@.ci/install-packages interop
	$(Q)rm -rf $(WHEEL_FOLDER)
	$(Q)$(WHEEL_TOOLS)/python $(PIP_INSTALL) --no-deps --target $(WHEEL_FOLDER) $(BUILD)/wheel/*.whl

# Arguments: the Python that makes the venv, the venv's options, and the packages.
define make_venv
@.ci/install-packages wheel
$(Q)$(1) -m venv --clear $(2) $(@D)
$(Q)$(@D)/bin/python $(PIP_INSTALL) $(3)
@touch $@
endef

$(TOOLS)/openfl-%/ready:
	$(call make_venv,$(PYTHON),,openfl==$* $(OPENFL_TEST_PACKAGES))

# OpenFL imports each framework that it finds, and takes Keras to have TensorFlow.
HIDE_FRAMEWORKS = import sys; sys.modules.update(keras=None, xgboost=None)

$(TOOLS)/openfl-torch/ready: $(TOOLS)/interop/ready
	$(call make_venv,$(<D)/bin/python,--system-site-packages,openfl==1.9 $(OPENFL_TEST_PACKAGES))
	$(Q)cd $(@D)/lib/python*/site-packages && echo '$(HIDE_FRAMEWORKS)' >hide.pth

# What `pip install openfl` gives a user.
$(FRESH_VENV)/ready:
	$(call make_venv,$(PYTHON),,openfl==1.9 numpy==2.4.6)

OLDEST_FLOWER ?= 1.21.0
NEWEST_FLOWER ?= 1.42.0
FLOWER_TEST_PACKAGES = numpy==2.4.6 ml_dtypes==0.7.0 pytest==9.2.0 pytest-xdist==3.9.0
FLOWER_ENV = $(PYTEST_ENV) FX_WHEEL_FOLDER=$(WHEEL_FOLDER)

.PHONY: test-live-flower

# A deployed run mostly waits for Flower's next poll, so those run side by side.
test-flower: installed-wheel $(TOOLS)/flower-$(OLDEST_FLOWER)/ready $(TOOLS)/flower-$(NEWEST_FLOWER)/ready
	$(Q)$(FLOWER_ENV) $(TOOLS)/flower-$(OLDEST_FLOWER)/bin/python $(PYTEST_FLAGS) \
		tests/flower/test_messages.py
	$(Q)$(FLOWER_ENV) $(TOOLS)/flower-$(NEWEST_FLOWER)/bin/python $(PYTEST_FLAGS) $(IN_PARALLEL) \
		--ignore tests/flower/long tests/flower

test-live-flower: installed-wheel $(TOOLS)/flower-torch/ready
	@.ci/install-packages bench
	$(Q)$(FLOWER_ENV) $(TOOLS)/flower-torch/bin/python $(PYTEST_FLAGS) tests/flower/long

# The constraints are for OpenFL, and conflict with those of Flower.
$(TOOLS)/flower-%/ready: PIP_INSTALL = -m pip install --quiet
$(TOOLS)/flower-%/ready:
	$(call make_venv,$(PYTHON),,flwr==$* $(FLOWER_TEST_PACKAGES))

$(TOOLS)/flower-torch/ready: $(TOOLS)/interop/ready
	$(call make_venv,$(<D)/bin/python,--system-site-packages,flwr==$(NEWEST_FLOWER))

FLARE_PACKAGES = nvflare==2.9.0 pytest
FLARE_ENV = $(PYTEST_ENV) FX_WHEEL_FOLDER=$(WHEEL_FOLDER)

.PHONY: test-flare test-live test-live-flare test-live-large

test-flare: installed-wheel $(TOOLS)/flare/ready
	$(Q)$(FLARE_ENV) $(TOOLS)/flare/bin/python $(PYTEST_FLAGS) --ignore tests/flare/long tests/flare

test-live: test-live-flower test-live-flare test-live-large

test-live-large: all
	$(Q)$(PYTEST_ENV) PYTHONPATH=pipelines/python $(PYTHON) tests/bench/large_model.py

test-live-flare: installed-wheel $(TOOLS)/flare-torch/ready
	@.ci/install-packages bench
	$(Q)$(FLARE_ENV) $(TOOLS)/flare-torch/bin/python $(PYTEST_FLAGS) tests/flare/long

$(TOOLS)/flare/ready:
	$(call make_venv,$(PYTHON),,$(FLARE_PACKAGES) numpy==2.4.6)

$(TOOLS)/flare-torch/ready: $(TOOLS)/interop/ready
	$(call make_venv,$(<D)/bin/python,--system-site-packages,$(FLARE_PACKAGES))

test-corpus: $(BUILD)/fx
	$(if $(CORPUS),,$(error give the folder of real models and plans: CORPUS=FOLDER))
	@.ci/install-packages corpus
	$(Q)$(PYTEST_ENV) FX_CORPUS=$(abspath $(CORPUS)) $(PYTHON) $(PYTEST_FLAGS) tests/corpus

$(UNIT_TESTS): %: %.o $(BUILD)/tests/unit/support.o $(BUILD)/libfx.a
	$(call say,LINK)
	$(Q)$(CC) $(FX_LDFLAGS) -o $@ $(filter %.o,$^) $(BUILD)/libfx.a -lcmocka $(LIBS)

$(BUILD)/tests/unit/test_kernels: $(BUILD)/tests/unit/kernel_check.o

# The other architecture's kernels, under emulation. Its digest must be this machine's.
OTHER_ARCH := $(if $(filter aarch64,$(shell uname -m)),x86_64,aarch64)
KERNEL_SOURCES := tests/unit/kernel_digest.c tests/unit/kernel_check.c \
	$(wildcard core/kernels/*.c core/matrix/*.c) $(addprefix core/base/,buf.c error.c scratch.c)
KERNEL_FLAGS = -std=c11 -I. -D_GNU_SOURCE -O2 -ffp-contract=off $(WARNINGS) -static $(KERNEL_SOURCES) -lm

test-cross:
	@.ci/install-packages cross
	@mkdir -p $(BUILD)/cross
	$(Q)$(CC) $(KERNEL_FLAGS) -o $(BUILD)/cross/native
	$(Q)$(OTHER_ARCH)-linux-gnu-gcc $(KERNEL_FLAGS) -o $(BUILD)/cross/other
	$(Q)digest=$$($(BUILD)/cross/native) && qemu-$(OTHER_ARCH) -cpu max $(BUILD)/cross/other $$digest

# It must not call into a sanitizer, which allocates while it starts.
$(BUILD)/tests/faults/inject.o: FX_CFLAGS += -fno-sanitize=all -fno-builtin

$(BUILD)/fx-faulty: $(BUILD)/tests/faults/inject.o $(CLI_OBJECTS) $(BUILD)/libfx.a
	$(call say,LINK)
	$(Q)$(CC) $(FX_LDFLAGS) -o $@ $^ $(LIBS)

test-faults: $(BUILD)/fx $(BUILD)/fx-faulty
	$(Q)$(PYTEST_ENV) $(PYTHON) $(PYTEST_FLAGS) $(IN_PARALLEL) tests/faults

# Without address randomisation, which this sanitizer cannot bear on recent kernels.
test-threads:
	@$(MAKE) SANITIZE=thread build/thread/fx $(addprefix build/thread/tests/unit/,base/test_pool test_api)
	$(Q)setarch -R build/thread/tests/unit/base/test_pool && setarch -R build/thread/tests/unit/test_api
	$(Q)setarch -R $(MAKE) SANITIZE=thread test-threaded-commands

# Those that compute on several chunks at once. A pickle is refused before any thread starts.
THREADED_TESTS = (threads or numpy) and not pickle_past

test-threaded-commands:
	$(Q)$(PYTEST_ENV) $(PYTHON) $(PYTEST_FLAGS) $(IN_PARALLEL) -k '$(THREADED_TESTS)' tests/cli

# gcov adds symbols of its own to the library.
coverage:
	@.ci/install-packages coverage
	@$(MAKE) BUILD=build/coverage CFLAGS='-O1 --coverage -fprofile-update=atomic' LDFLAGS=--coverage \
		PYTEST_ARGS="-k 'not exports_its_header'" test test-faults
	gcovr --filter '(cli|core|pipelines|plans)/' --print-summary build/coverage

FUZZ_TARGETS ?= $(shell sed -n 's/.*{"\(.*\)", fuzz_.*/\1/p' tests/fuzz/fuzz.c)
FUZZ_SECONDS ?= 600
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %/replay.c,$(wildcard tests/fuzz/*.c)))
FUZZ_DATA = -DFX_FUZZ_DATA='"$(abspath tests/data/v1)"'
$(BUILD)/tests/fuzz/fuzz.o $(BUILD)/tests/fuzz/fuzz.tidy: FX_CPPFLAGS += $(FUZZ_DATA)

$(BUILD)/fuzz-replay: $(FUZZ_OBJECTS) $(BUILD)/tests/fuzz/replay.o $(BUILD)/libfx.a
	$(call say,LINK)
	$(Q)$(CC) $(FX_LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/fuzzer: $(FUZZ_OBJECTS) $(BUILD)/libfx.a
	$(call say,LINK)
	$(Q)$(CC) $(FX_LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

# Findings land in build/fuzz. Fix each, and keep its input in tests/data/fuzz/TARGET.
fuzz: $(BUILD)/fx
	@.ci/install-packages fuzz
	@$(MAKE) CC=clang SANITIZE=address,undefined,fuzzer-no-link BUILD=build/fuzz build/fuzz/fuzzer
	$(Q)$(PYTEST_ENV) PYTHONPATH=tests $(PYTHON) tests/fuzz/seeds.py build/fuzz/corpus
	@$(MAKE) --keep-going fuzz-each

fuzz-each: $(FUZZ_TARGETS:%=fuzz-one-%)
# This one forks for each input, which takes longer the more freed memory ASan holds back.
fuzz-one-keras_archive: export ASAN_OPTIONS = quarantine_size_mb=4
fuzz-one-%:
	$(Q)FX_FUZZ_TARGET=$* build/fuzz/fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=20000 \
		-malloc_limit_mb=512 -artifact_prefix=build/fuzz/$*- build/fuzz/corpus/$* \
		$(wildcard tests/data/fuzz/$*) >build/fuzz/$*.log 2>&1 || { tail -40 build/fuzz/$*.log; false; }
	@echo "$*: $$(tail -1 build/fuzz/$*.log)"

# fx-performance(7) gives the method, and BENCH_ARGS=--help the options.
bench: all $(TOOLS)/interop/ready
	@.ci/install-packages bench
	$(Q)$(PYTEST_ENV) PYTHONPATH=tests:pipelines/python OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
		$(TOOLS)/interop/bin/python tests/bench/run.py $(BENCH_ARGS)

$(TOOLS)/interop/ready:
	@.ci/conda-env $(abspath $(@D)) python=3.12 'pytorch=2.*=cpu*' keras=3 h5py safetensors \
		'py-xgboost=*=cpu*' transformers=4 peft pytorch-lightning numpy protobuf pyyaml pytest \
		pip setuptools
	@touch $@

$(TOOLS)/pretrained/ready:
	@.ci/conda-env $(abspath $(@D)) python=3.12 'pytorch=2.*=cpu*' transformers=4 timm numpy \
		protobuf pyyaml pytest
	@touch $@

$(TOOLS)/ruff/ready:
	@.ci/conda-env $(abspath $(@D)) ruff
	@touch $@

C_FILES = $(filter-out tests/data/%,$(shell find $(SOURCE_FOLDERS) -name '*.[ch]'))
SHELL_FILES = $(wildcard .ci/* .github/actions/*/*.sh tests/*.sh tests/*/*.sh)
RUFF ?= $(or $(shell command -v ruff),$(TOOLS)/ruff/bin/ruff)
NEEDS_RUFF = $(if $(filter $(TOOLS)/%,$(RUFF)),$(TOOLS)/ruff/ready)

lint: $(NEEDS_RUFF) $(BUILD)/generated/model.pb-c.c
	@.ci/install-packages lint
	$(Q)clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SHELL_FILES)
	$(RUFF) check --no-cache $(SOURCE_FOLDERS)
	$(RUFF) format --no-cache --check $(SOURCE_FOLDERS)
	mypy --strict --cache-dir $(BUILD)/mypy --python-executable $(PYTHON) \
		pipelines/python/fx_pipelines pipelines/python/backend.py
	@$(MAKE) --keep-going tidy

tidy: $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))

# How far the analyser follows each function's paths. Its own default, 225000, takes four times as long.
ANALYZER_STEPS ?= 20000
ANALYZER_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_STEPS)

$(BUILD)/%.tidy: %.c .clang-tidy $(filter %.h,$(C_FILES))
	$(call say,TIDY)
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- -std=c11 $(FX_CPPFLAGS) $(WARNINGS) $(ANALYZER_FLAGS) >$@ 2>&1 \
		|| { cat $@; false; }

format: $(NEEDS_RUFF)
	$(Q)clang-format -i $(C_FILES)
	$(Q)$(RUFF) check --no-cache --quiet --select I --fix $(SOURCE_FOLDERS)
	$(Q)$(RUFF) format --no-cache --quiet $(SOURCE_FOLDERS)

-include $(wildcard $(BUILD)/tests/*/*.d $(BUILD)/tests/unit/*/*.d)
