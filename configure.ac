AC_PREREQ([2.69])
AC_INIT([egressd], [0.2.0])
AC_CONFIG_SRCDIR([common/slice.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_SYS_LARGEFILE
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([DEPS], [openssl >= 3.0 libevent_core >= 2.1 libevent_extra libcares >= 1.18
                           libpcre2-8 jansson >= 2.14 libnghttp2 >= 1.52 libidn2 libpsl
                           libseccomp libmnl zlib libzstd libbrotlidec yaml-0.1])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.87])
PKG_CHECK_MODULES([ARCHIVE], [libarchive >= 3.6])
PKG_CHECK_MODULES([CMOCKA], [cmocka libbrotlienc], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

dnl Distributions backport these limits, so a version number does not tell.
saved_LIBS=$LIBS
LIBS="$DEPS_LIBS $LIBS"
AC_CHECK_FUNCS([nghttp2_option_set_stream_reset_rate_limit nghttp2_option_set_max_continuations \
                nghttp2_option_set_glitch_rate_limit])
LIBS=$saved_LIBS

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings fatal])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

dnl TRY_FLAGS(VARIABLE, FLAGS, [PROLOGUE], [ELSE]) adds FLAGS if a program links with them in silence.
AC_DEFUN([TRY_FLAGS], [
    AC_MSG_CHECKING([whether $2 works])
    saved_CFLAGS=$CFLAGS
    CFLAGS="$CFLAGS -Werror $2"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([$3])], [works=yes], [works=no])
    CFLAGS=$saved_CFLAGS
    AC_MSG_RESULT([$works])
    AS_IF([test $works = yes], [$1="[$]$1 $2"], [$4])])

dnl Fortified calls need the optimiser, and they bypass the sanitizers' interceptors.
m4_define([CAN_FORTIFY], [[
#include <string.h>
#if !defined __OPTIMIZE__ || defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
#error
#endif]])
TRY_FLAGS([HARDENING_CFLAGS], [-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3], [CAN_FORTIFY],
          [TRY_FLAGS([HARDENING_CFLAGS], [-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2], [CAN_FORTIFY])])
TRY_FLAGS([HARDENING_CFLAGS], [-fstack-protector-strong])
TRY_FLAGS([HARDENING_CFLAGS], [-fstack-clash-protection])
TRY_FLAGS([HARDENING_CFLAGS], [-fcf-protection], [],
          [TRY_FLAGS([HARDENING_CFLAGS], [-mbranch-protection=standard])])
TRY_FLAGS([HARDENING_CFLAGS], [-fPIE])
TRY_FLAGS([HARDENING_CFLAGS], [-fno-plt])
TRY_FLAGS([HARDENING_LDFLAGS], [-fPIE -pie])
TRY_FLAGS([HARDENING_LDFLAGS], [[-Wl,-z,relro,-z,now]])
TRY_FLAGS([HARDENING_LDFLAGS], [[-Wl,-z,noexecstack]])
AC_SUBST([HARDENING_CFLAGS])
AC_SUBST([HARDENING_LDFLAGS])

dnl Programs that are not installed find their data files through this link.
AC_CONFIG_COMMANDS([data-link], [ln -sfn "$srcdir/data" egressd-data])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
