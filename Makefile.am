AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) -DPKGDATADIR='"$(pkgdatadir)"' \
	-DPKGLIBEXECDIR='"$(pkglibexecdir)"' $(DEPS_CFLAGS) $(CURL_CFLAGS) $(ARCHIVE_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(HARDENING_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed $(HARDENING_LDFLAGS)
ARFLAGS = cr

bin_PROGRAMS = egressd egressctl
pkglibexec_PROGRAMS = egressd-helper egressctl-archive

# One library a layer, each before those that it uses.
shared_layers = libcerts.a libsecrets.a liblog.a librules.a libapi.a libcontent.a libcommon.a
proxy_layers = libsupervisor.a libworker.a libconfine.a libfront.a liborigin.a libhttp.a \
	libstages.a libcore.a libsandbox.a libio.a libwire.a
noinst_LIBRARIES = libctl.a $(proxy_layers) $(shared_layers)

egressd_SOURCES = proxy/main.c
egressd_LDADD = $(proxy_layers) $(shared_layers) $(DEPS_LIBS)
EXTRA_egressd_DEPENDENCIES = egressd-helper$(EXEEXT)

# A program of its own, since libcurl loads some thirty libraries.
egressd_helper_SOURCES = proxy/helper/main.c proxy/helper/http_post.c proxy/helper/http_post.h \
	proxy/helper/run_command.c proxy/helper/run_command.h
egressd_helper_LDADD = libio.a libwire.a libcerts.a libcommon.a $(DEPS_LIBS) $(CURL_LIBS)

egressctl_SOURCES = ctl/main.c
egressctl_LDADD = libctl.a $(shared_layers) $(DEPS_LIBS)
EXTRA_egressctl_DEPENDENCIES = egressctl-archive$(EXEEXT)

# A program of its own, so that `egressctl run` does not wait for libarchive to load.
egressctl_archive_SOURCES = ctl/archive/main.c ctl/archive/pack.c ctl/archive/unpack.c \
	ctl/archive/backup_format.h
egressctl_archive_LDADD = libctl.a $(shared_layers) $(DEPS_LIBS) $(ARCHIVE_LIBS)

include sources.am

# The web page is built into egressctl.
page_files = ctl/ui/page/index.html ctl/ui/page/page.css ctl/ui/page/page.js \
	ctl/ui/page/address.js ctl/ui/page/chart.js ctl/ui/page/common.js ctl/ui/page/detail.js \
	ctl/ui/page/limits.js ctl/ui/page/pending.js ctl/ui/page/polling.js ctl/ui/page/rule.js \
	ctl/ui/page/tables.js
nodist_libctl_a_SOURCES = page-assets.c

page-assets.c: $(page_files) scripts/embed
	$(AM_V_GEN)(cd $(srcdir) && scripts/embed $(page_files)) >$@.new && mv $@.new $@

# So are the leak patterns into both programs, for when those are copied without their data.
nodist_libsecrets_a_SOURCES = data-assets.c

data-assets.c: data/leak-patterns.txt scripts/embed
	$(AM_V_GEN)(cd $(srcdir) && scripts/embed data/leak-patterns.txt) >$@.new && mv $@.new $@

CLEANFILES = page-assets.c data-assets.c
DISTCLEANFILES = egressd-data
EXTRA_DIST = .ci .clang-format .clang-tidy CHANGELOG.md CONTRIBUTING.md LICENSE SECURITY.md contrib \
	ctl/ui/page data docs scripts setup.cfg tests

list_data = cd $(srcdir)/data && find . -type f

install-data-local:
	($(list_data)) | while read -r file; do \
		$(MKDIR_P) "$(DESTDIR)$(pkgdatadir)/$${file%/*}" && \
		$(INSTALL_DATA) "$(srcdir)/data/$$file" "$(DESTDIR)$(pkgdatadir)/$$file" || exit; \
	done

uninstall-local:
	($(list_data)) | while read -r file; do rm -f "$(DESTDIR)$(pkgdatadir)/$$file"; done

include contrib/install.mk

.PHONY: lint-flags
lint-flags:
	@echo $(AM_CPPFLAGS) $(AM_CFLAGS)

AM_DEFAULT_SOURCE_EXT = .c

if HAVE_CMOCKA
LDADD = $(noinst_LIBRARIES) $(DEPS_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS = $(unit_tests)
TESTS = $(unit_tests)
endif
