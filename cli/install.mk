# Installing and packaging. The top Makefile includes this.

# The program is always installed as fx-pipelines. PROGRAM is a link to that.
PROGRAM ?= fx
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
# Where PYTHON looks under PREFIX, or else where it would if it were installed there.
PYTHONDIR ?= $(or $(shell $(PYTHON) -c 'import site, sys; lib = sys.argv[1] + "/lib/python"; \
	print(([p for p in site.getsitepackages() if p.startswith(lib)] + \
	[lib + "%d.%d/site-packages" % sys.version_info[:2]])[0])' '$(PREFIX)' 2>/dev/null),\
	$(PREFIX)/lib/python3/dist-packages)

LINKED_NAME := $(filter-out fx-pipelines,$(PROGRAM))
NAMES := $(LINKED_NAME) fx-pipelines
MODULE_FILES := $(shell cd pipelines/python && find fx_pipelines -name '*.py' -o -name py.typed)
DIST_INFO := fx_pipelines-$(VERSION).dist-info
define install_module
$(foreach file,$(MODULE_FILES),install -D -m 644 pipelines/python/$(file) '$(1)/$(file)' &&) \
	sed 's/@VERSION@/$(VERSION)/' pipelines/python/METADATA.in | \
	install -D -m 644 /dev/stdin '$(1)/$(DIST_INFO)/METADATA'
endef
REMOVE_MODULE = rm -rf '$(DESTDIR)$(PYTHONDIR)/fx_pipelines' '$(DESTDIR)$(PYTHONDIR)'/fx_pipelines-*.dist-info
program_path = $(DESTDIR)$(BINDIR)/$(1)
man_path = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(1)))/$(notdir $(1))
bash_path = $(DESTDIR)$(DATADIR)/bash-completion/completions/$(1)
zsh_path = $(DESTDIR)$(DATADIR)/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_$(1)
fish_path = $(DESTDIR)$(DATADIR)/fish/vendor_completions.d/$(1).fish
SHELLS := bash zsh fish
REFRESH_LOADER = $(if $(DESTDIR),,if [ "$$(id -u)" = 0 ] && command -v ldconfig >/dev/null; then ldconfig; fi)

.PHONY: install uninstall dist deb portable

install: all $(MAN_PAGES)
	$(Q).ci/is-free $(foreach name,$(NAMES),'$(call program_path,$(name))')
	install -D -m 755 $(BUILD)/fx '$(call program_path,fx-pipelines)'
	$(if $(LINKED_NAME),ln -sf fx-pipelines '$(call program_path,$(LINKED_NAME))')
	install -D -m 644 $(BUILD)/$(SONAME) '$(DESTDIR)$(LIBDIR)/libfx.so.$(VERSION)'
	ln -sf libfx.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libfx.so'
	install -D -m 644 $(BUILD)/include/fx.h '$(DESTDIR)$(INCLUDEDIR)/fx.h'
	$(Q)sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
		-e 's|@VERSION@|$(VERSION)|' pipelines/api/fx.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/fx.pc'
	$(Q)$(REMOVE_MODULE)
	$(Q)$(call install_module,$(DESTDIR)$(PYTHONDIR))
	$(Q)ln -sfr '$(DESTDIR)$(LIBDIR)/libfx.so.$(VERSION)' '$(DESTDIR)$(PYTHONDIR)/fx_pipelines/$(SONAME)'
	$(Q)$(foreach page,$(MAN_PAGES),install -D -m 644 $(page) '$(call man_path,$(page))' &&) true
	$(Q)$(foreach name,$(filter-out fx,$(NAMES)),ln -sf fx.1 '$(call man_path,$(name).1)' &&) true
	$(Q)$(foreach name,$(NAMES),$(foreach each,$(SHELLS),'$(call program_path,$(name))' completion $(each) | \
		install -D -m 644 /dev/stdin '$(call $(each)_path,$(name))' &&)) true
	$(Q)$(REFRESH_LOADER)

uninstall:
	$(Q).ci/is-free '$(call program_path,fx-pipelines)'
	$(Q)for path in $(foreach name,$(NAMES),'$(call program_path,$(name))'); do \
		if .ci/is-free "$$path" 2>/dev/null; then rm -fv "$$path"; \
		else echo "kept '$$path', which is another program"; fi; done
	rm -f '$(DESTDIR)$(INCLUDEDIR)/fx.h'
	rm -f $(foreach name,libfx.so $(SONAME) libfx.so.$(VERSION) pkgconfig/fx.pc,'$(DESTDIR)$(LIBDIR)/$(name)')
	$(REMOVE_MODULE)
	$(Q)rm -f $(foreach page,$(MAN_PAGES) $(NAMES:=.1),'$(call man_path,$(page))')
	$(Q)rm -f $(foreach name,$(NAMES),$(foreach each,$(SHELLS),'$(call $(each)_path,$(name))'))
	$(Q)$(REFRESH_LOADER)

dist:
	@mkdir -p $(BUILD)
	$(Q)tar --create --gzip --file $(BUILD)/fx-$(VERSION).tar.gz --transform 's,^,fx-$(VERSION)/,' \
		--sort=name --owner=0 --group=0 --numeric-owner --exclude=__pycache__ \
		$(SOURCE_FOLDERS) man Makefile README.md .ci .clang-format \
		.clang-tidy .github .gitignore .pre-commit-hooks.yaml .ruff.toml
	@echo $(BUILD)/fx-$(VERSION).tar.gz

deb:
	@.ci/install-packages deb
	$(Q)rm -rf $(BUILD)/deb
	$(Q)$(MAKE) -s install DESTDIR='$(abspath $(BUILD))/deb/debian/fx' PREFIX=/usr \
		LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH) PYTHONDIR=/usr/lib/python3/dist-packages
	$(Q).ci/build-deb $(BUILD)/deb $(VERSION) '$(HDF5_SONAME)'

# Each library of LIBS as an archive, if the system has one. Those of glibc stay shared, and so
# does libcrypto, which libzip brings anyway.
archive_of = $(filter /%.a,$(shell $(CC) -print-file-name=$(1:-l%=lib%.a)))
PORTABLE_LIBS = $(foreach lib,$(filter-out $(SHARED_LIBS),$(LIBS)),$(or $(call archive_of,$(lib)),$(lib)))
# Debian's libxxhash.a does not choose vectors by CPU.
SHARED_LIBS := -lxxhash -lcrypto -ldl -lm

# An RPATH, unlike a RUNPATH, also serves the libraries that the carried ones load.
$(BUILD)/portable/fx: $(CLI_OBJECTS) $(BUILD)/libfx.a
	$(call say,LINK)
	@mkdir -p $(@D)
	$(Q)$(CC) $(FX_LDFLAGS) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib' \
		-o $@ $^ $(PORTABLE_LIBS) $(SHARED_LIBS)

portable: $(BUILD)/portable/fx
	$(Q).ci/build-portable $< $(<D)/fx-$(VERSION)-linux-$$(uname -m) $(filter %.a,$(PORTABLE_LIBS))
