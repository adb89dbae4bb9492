# The wheel. The top Makefile includes this.
#
#   bin/fx-pipelines                       the launcher, which loads
#   fx_pipelines/libfx-cli.so.VERSION      the program
#   fx_pipelines/libfx.so.MAJOR            the library, for the module
#   fx_pipelines/libfx-hdf5.so             empty, but linked to HDF5, so that auditwheel sees that
#   fx_pipelines.libs/                     what auditwheel adds

WHEEL_PARTS := $(BUILD)/wheel-parts
WHEEL_NAME := fx_pipelines-$(VERSION)
WHEEL_TREE := $(WHEEL_PARTS)/$(WHEEL_NAME)
WHEEL_INFO := $(WHEEL_TREE)/$(DIST_INFO)
WHEEL_TAG = py3-none-linux_$(shell uname -m)
PROGRAM_LIBRARY := libfx-cli.so.$(VERSION)
WHEEL_LIBRARIES := $(addprefix $(WHEEL_PARTS)/,$(PROGRAM_LIBRARY) $(SONAME) \
	$(if $(HDF5_SONAME),libfx-hdf5.so))
WHEEL_TOOLS = $(abspath $(TOOLS))/auditwheel/bin

.PHONY: wheel wheel-tree

wheel: wheel-tree $(TOOLS)/auditwheel/ready
	$(if $(HDF5_SONAME),,$(error a wheel must open Keras files: run 'make deps' to install HDF5))
	$(Q).ci/copy-licences $(WHEEL_INFO)/licenses $$(.ci/loaded-libraries $(WHEEL_LIBRARIES))
	$(Q)rm -rf $(BUILD)/wheel
	$(Q)$(WHEEL_TOOLS)/wheel pack --dest-dir $(WHEEL_PARTS) $(WHEEL_TREE) >/dev/null
	$(Q)PATH="$(WHEEL_TOOLS):$$PATH" auditwheel repair --wheel-dir $(BUILD)/wheel \
		$(WHEEL_TREE)-$(WHEEL_TAG).whl 2>$(WHEEL_PARTS)/log || { cat $(WHEEL_PARTS)/log >&2; false; }
	@ls $(BUILD)/wheel/*.whl

# A wheel's files, which use this machine's libraries. pip's build from source packs them as they are.
wheel-tree: $(WHEEL_PARTS)/fx-pipelines $(WHEEL_LIBRARIES)
	$(Q)rm -rf $(WHEEL_PARTS)/fx_pipelines-*
	$(Q)$(call install_module,$(WHEEL_TREE))
	$(Q)install -s -t $(WHEEL_TREE)/fx_pipelines $(WHEEL_LIBRARIES)
	$(Q)install -s -D -t $(WHEEL_TREE)/$(WHEEL_NAME).data/scripts $<
	$(Q)printf '%s\n' 'Wheel-Version: 1.0' 'Generator: make' 'Root-Is-Purelib: false' \
		'Tag: $(WHEEL_TAG)' >$(WHEEL_INFO)/WHEEL

$(TOOLS)/auditwheel/ready:
	@.ci/install-packages wheel
	$(Q)$(PYTHON) -m venv --clear $(@D)
	$(Q)$(@D)/bin/pip install --quiet auditwheel==6.8.2 patchelf==0.19.3.0 wheel==0.48.0
	@touch $@

LAUNCHER_FLAGS := -DFX_PROGRAM_LIBRARY='"$(PROGRAM_LIBRARY)"'
$(BUILD)/cli/wheel/launcher.tidy: FX_CPPFLAGS += $(LAUNCHER_FLAGS)

$(WHEEL_PARTS)/fx-pipelines: cli/wheel/launcher.c core/base/public.h
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) $(FX_CPPFLAGS) $(LAUNCHER_FLAGS) $(FX_CFLAGS) $(FX_LDFLAGS) -o $@ $< -ldl

# Two files are compiled again: one to export main, and one to load the HDF5 beside it.
WHEEL_MAIN := $(WHEEL_PARTS)/cli/main.o
WHEEL_HDF5 := $(WHEEL_PARTS)/core/formats/keras/hdf5.o
$(WHEEL_MAIN): private FX_CFLAGS += -fvisibility=default
$(WHEEL_HDF5): private HDF5_LIBRARY = $$ORIGIN/libfx-hdf5.so

WHEEL_OBJECTS := $(WHEEL_HDF5) $(WHEEL_PARTS)/cli/wheel/hypot.o
$(WHEEL_PARTS)/cli/wheel/hypot.o: private FX_CFLAGS += -fno-builtin

$(WHEEL_PARTS)/%.o: %.c | $(BUILD)/generated/model.pb-c.c
	$(compile)

$(WHEEL_PARTS)/$(PROGRAM_LIBRARY): $(WHEEL_MAIN) $(filter-out $(BUILD)/cli/main.o,$(CLI_OBJECTS)) \
		$(WHEEL_OBJECTS) $(BUILD)/libfx.a
	$(link_library)

$(WHEEL_PARTS)/$(SONAME): $(API_OBJECTS) $(WHEEL_OBJECTS) $(BUILD)/libfx.a
	$(link_library)

$(WHEEL_PARTS)/libfx-hdf5.so:
	$(call say,LINK)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $(LDFLAGS) -o $@ -Wl,--no-as-needed $(HDF5_FILE)

-include $(WHEEL_MAIN:.o=.d) $(WHEEL_HDF5:.o=.d)
