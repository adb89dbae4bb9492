# make deps demo   installs what is missing, builds build/fx, and shows it at work
# make deps test   does the same, and runs the tests
# fx-internals(7) lists the other targets. V=1 shows commands; SANITIZE=address,undefined checks.

VERSION := $(shell sed -n 's/^.define FX_VERSION "\(.*\)"/\1/p' core/base/public.h)
SONAME := libfx.so.$(firstword $(subst ., ,$(VERSION)))
SOURCE_FOLDERS := cli core pipelines plans tests

PYTHON ?= /usr/bin/python3
TOOLS ?= build/tools
CFLAGS ?= -O2 -g

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-6s %s\n' $(1) $@)

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-print-directory --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:

# `make deps test` must finish installing before it looks for compilers and headers, so several
# goals are made one after another.
ifneq ($(word 2,$(MAKECMDGOALS)),)
.PHONY: $(MAKECMDGOALS) in-turn
$(MAKECMDGOALS): in-turn ; @:
in-turn:
	@set -e; for goal in $(MAKECMDGOALS); do $(MAKE) $$goal; done
else

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wformat-security $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
FX_CPPFLAGS = -I. -isystem $(BUILD)/generated -D_GNU_SOURCE $(CPPFLAGS)
# HDF5 is optional (HDF5=no), and is loaded by its soname when a Keras file is met.
HDF5 ?= $(shell pkg-config --exists hdf5 2>/dev/null && echo yes)
ifeq ($(HDF5),yes)
# pkg-config leaves out the system's own folders, so the compiler is asked to search those.
HDF5_FOLDERS := $(patsubst -L%,%,$(shell pkg-config --libs-only-L hdf5))
HDF5_FILE := $(firstword $(wildcard $(HDF5_FOLDERS:=/libhdf5.so) \
	$(shell $(CC) -print-file-name=libhdf5.so 2>/dev/null)))
HDF5_SONAME := $(if $(HDF5_FILE),$(shell objdump -p $(HDF5_FILE) | sed -n 's/ *SONAME *//p'))
ifeq ($(HDF5_SONAME)$(filter deps clean,$(MAKECMDGOALS)),)
$(error cannot find libhdf5.so or read its soname: install libhdf5-dev and binutils, \
	or build without Keras files by adding HDF5=no)
endif
HDF5_INCLUDES := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I hdf5))
HDF5_LIBRARY = $(HDF5_SONAME)
FX_CPPFLAGS += $(HDF5_INCLUDES) -DFX_HDF5_LIBRARY='"$(HDF5_LIBRARY)"'
# A library is run as a program to try a Keras file; see core/formats/keras/rehearsal.h.
LIBRARY_ENTRY := -Wl,--entry=fx_keras_child
endif
# Without contraction, floating-point results are the same on every CPU.
FX_CFLAGS := -std=c11 -pthread -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno \
	-fstack-protector-strong $(WARNINGS) $(SANITIZERS) $(CFLAGS)
FX_LDFLAGS := -pthread -Wl,--as-needed -Wl,-z,relro $(SANITIZERS) $(LDFLAGS)
LIBS := -lyaml -lzstd -lsodium -lprotobuf-c -ljansson -lxxhash -lisal -lzip -lmd -lsqlite3 -lcrypto \
	-ldl -lm $(LDLIBS)

sources_in = $(sort $(shell find $(1) -name '*.c'))
LIB_SOURCES := $(call sources_in,core pipelines plans)
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/generated/model.pb-c.o
API_OBJECTS := $(filter $(BUILD)/pipelines/api/%,$(LIB_OBJECTS))
CLI_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out cli/wheel/%,$(call sources_in,cli)))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c tests/unit/*/test_*.c))
MAN_PAGES := $(patsubst %.md,$(BUILD)/%,$(wildcard man/*.md))

define compile
$(call say,CC)
@mkdir -p $(@D)
$(Q)$(CC) $(FX_CPPFLAGS) $(FX_CFLAGS) -MMD -MP -c -o $@ $<
endef

define link_library
$(call say,LINK)
$(Q)$(CC) -shared -Wl,-soname,$(@F) $(LIBRARY_ENTRY) $(FX_LDFLAGS) -o $@ $^ $(LIBS)
endef

.PHONY: all deps demo man clean
all: $(BUILD)/fx $(BUILD)/libfx.so $(BUILD)/include/fx.h

deps:
	@.ci/install-packages build test

demo: $(BUILD)/fx
	@tests/demo.sh $(abspath $<) $(BUILD)/demo

man: $(MAN_PAGES)

clean:
	rm -rf build

$(BUILD)/fx: $(CLI_OBJECTS) $(BUILD)/libfx.a
	$(call say,LINK)
	$(Q)$(CC) $(FX_LDFLAGS) -o $@ $^ $(LIBS)

# Only what fx.h declares is visible, and only what that needs is linked.
$(BUILD)/$(SONAME): $(API_OBJECTS) $(BUILD)/libfx.a
	$(link_library)

$(BUILD)/libfx.so: $(BUILD)/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

# One header, with nothing of the source tree to include.
$(BUILD)/include/fx.h: pipelines/api/fx.h core/base/public.h pipelines/rounds/history/figure.h \
                       pipelines/rounds/screen/site_summary.h
	@mkdir -p $(@D)
	$(Q)awk -F '"' '/^#include "/ { while ((getline line < $$2) > 0) print line; next } 1' $< >$@

$(BUILD)/plans/workspace.o: $(wildcard plans/templates/workspace/*)

$(BUILD)/libfx.a: $(LIB_OBJECTS)
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/%.o: %.c | $(BUILD)/generated/model.pb-c.c
	$(compile)

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c
	$(call say,CC)
	$(Q)$(CC) $(FX_CPPFLAGS) $(FX_CFLAGS) -w -c -o $@ $<

$(BUILD)/generated/model.pb-c.c: core/formats/model.proto
	$(call say,PROTO)
	@mkdir -p $(@D)
	$(Q)protoc-c --proto_path=$(<D) --c_out=$(@D) $(<F)

$(BUILD)/man/%: man/%.md
	$(call say,MAN)
	@mkdir -p $(@D)
	$(Q)lowdown -s -Tman --out-no-smarty -M title=$(basename $*) -M section=$(subst .,,$(suffix $*)) \
		-M source='fx $(VERSION)' -M volume='fx manual' -M date=' ' -o $@ $<

include cli/install.mk
include cli/wheel/wheel.mk
include tests/tests.mk
-include $(LIB_OBJECTS:.o=.d) $(CLI_OBJECTS:.o=.d)
endif
