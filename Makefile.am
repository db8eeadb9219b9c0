AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(srcdir) -DPKGDATADIR='"$(pkgdatadir)"' \
	$(DEPS_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(HARDENING_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed $(HARDENING_LDFLAGS)
ARFLAGS = cr

bin_PROGRAMS = egressd egressctl

# One library a layer, each before those that it uses.
shared_layers = libcerts.a librules.a libcommon.a
proxy_layers = libsupervisor.a libadmin.a libfront.a liborigin.a libcore.a libstate.a libio.a \
	libwire.a
noinst_LIBRARIES = libctl.a $(proxy_layers) $(shared_layers)

egressd_SOURCES = proxy/main.c
egressd_LDADD = $(proxy_layers) $(shared_layers) $(DEPS_LIBS)

egressctl_SOURCES = ctl/main.c
egressctl_LDADD = libctl.a $(shared_layers) $(DEPS_LIBS)

include sources.am

DISTCLEANFILES = egressd-data

if HAVE_CMOCKA
AM_DEFAULT_SOURCE_EXT = .c
LDADD = $(noinst_LIBRARIES) $(DEPS_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS = $(unit_tests)
TESTS = $(unit_tests)
endif
