dnl Finding libraries, and reporting all that are missing at once.

dnl LIONET_MISSING(WHAT, DEBIAN-PACKAGES, [ADVICE])
AC_DEFUN([LIONET_MISSING], [
  lionet_missing="${lionet_missing:+$lionet_missing, }$1"
  m4_ifnblank([$2], [lionet_packages="$lionet_packages $2"])
  m4_ifnblank([$3], [lionet_advice="$lionet_advice${as_nl}$3"])])

AC_DEFUN([LIONET_STOP_IF_MISSING], [
  AS_IF([test -n "$lionet_packages"], [
    lionet_advice="${as_nl}On Debian or Ubuntu:$as_nl  sudo apt-get install$lionet_packages$lionet_advice"])
  AS_IF([test -n "$lionet_missing"], [
    AC_MSG_ERROR([missing or too old: $lionet_missing$lionet_advice
--with-NAME=DIR finds a library elsewhere; config.log shows each failed check.])])])

dnl LIONET_USE_PREFIX(VAR, DIR)
dnl Adds DIR's headers and libraries to VAR_CFLAGS and VAR_LIBS, for run time too. The compiler's
dnl own /usr/include must keep its place in the search order.
AC_DEFUN([LIONET_USE_PREFIX], [
  AS_CASE([$2], [/usr|/usr/|""], [], [
    $1_CFLAGS="-isystem $2/include $$1_CFLAGS"
    for lionet_dir in "$2/lib" "$2/lib64"; do
      AS_IF([test -d "$lionet_dir"], [$1_LIBS="-L$lionet_dir -Wl,-rpath,$lionet_dir $$1_LIBS"])
    done])])

dnl LIONET_WITH(NAME, HELP)
dnl Declares --with-NAME=DIR, and sets lionet_prefix to DIR, made absolute, or to nothing.
AC_DEFUN([LIONET_WITH], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=DIR], [$2])])
  lionet_prefix=$AS_TR_SH([with_$1])
  AS_CASE([$lionet_prefix], [yes|no|""], [lionet_prefix=], [
    AS_IF([test -d "$lionet_prefix"], [lionet_prefix=`cd "$lionet_prefix" && pwd`],
          [AC_MSG_ERROR([--with-$1: there is no folder $lionet_prefix])])])])

dnl LIONET_PROBE(NAME, VAR, PROLOGUE, BODY)
dnl Links a program with VAR_CFLAGS and VAR_LIBS. Sets have_NAME; on failure, empties both.
AC_DEFUN([LIONET_PROBE], [
  AC_MSG_CHECKING([for $1])
  lionet_saved_cppflags=$CPPFLAGS lionet_saved_libs=$LIBS
  CPPFLAGS="$$2_CFLAGS $CPPFLAGS" LIBS="$$2_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[$3]], [[$4]])], [have_$1=yes], [have_$1=no $2_CFLAGS= $2_LIBS=])
  CPPFLAGS=$lionet_saved_cppflags LIBS=$lionet_saved_libs
  AC_MSG_RESULT([$have_$1])
  AC_SUBST([$2_CFLAGS])
  AC_SUBST([$2_LIBS])])

dnl LIONET_FIND(NAME, VAR, PKG-CONFIG-MODULE, PLAIN-LIBS, PROLOGUE, BODY)
dnl Takes flags from pkg-config where it knows the module, else PLAIN-LIBS, and probes with them.
dnl Under --with-NAME=DIR, only DIR's own .pc file counts.
AC_DEFUN([LIONET_FIND], [
  LIONET_WITH([$1], [find $1 under DIR])
  $2_CFLAGS= $2_LIBS="$4"
  m4_ifnblank([$3], [
    lionet_module=$3
    AS_IF([test -n "$lionet_prefix"], [
      lionet_module=
      for lionet_dir in lib lib64 share; do
        lionet_file=$lionet_prefix/$lionet_dir/pkgconfig/$3.pc
        AS_IF([test -f "$lionet_file"], [lionet_module=$lionet_file])
      done])
    AS_IF([test -n "$PKG_CONFIG" && test -n "$lionet_module" && $PKG_CONFIG --exists "$lionet_module"], [
      $2_CFLAGS=`$PKG_CONFIG --cflags "$lionet_module" | $SED 's/^-I/-isystem /; s/ -I/ -isystem /g'`
      $2_LIBS=`$PKG_CONFIG --libs "$lionet_module"`])])
  LIONET_USE_PREFIX([$2], [$lionet_prefix])
  LIONET_PROBE([$1], [$2], [$5], [$6])])

dnl LIONET_LIBRARY(NAME, VAR, PKG-CONFIG-MODULE, PLAIN-LIBS, DEBIAN-PACKAGES, PROLOGUE, BODY)
AC_DEFUN([LIONET_LIBRARY], [
  AS_IF([test "$with_$1" = no], [AC_MSG_ERROR([--without-$1: this build needs $1])])
  LIONET_FIND([$1], [$2], [$3], [$4], [$6], [$7])
  AS_IF([test "$have_$1" = no], [LIONET_MISSING([$1], [$5])])])

dnl LIONET_OPTIONAL_LIBRARY(the same)
dnl Used where found; demanded by --with-NAME, and left out by --without-NAME.
AC_DEFUN([LIONET_OPTIONAL_LIBRARY], [
  have_$1=no
  AS_IF([test "$with_$1" != no], [
    LIONET_FIND([$1], [$2], [$3], [$4], [$6], [$7])
    AS_IF([test "$have_$1" = no && test -n "$with_$1"], [LIONET_MISSING([$1], [$5])])])])

dnl The compiler of the .proto files, which must be of libprotobuf's release.
AC_DEFUN([LIONET_PROTOC], [
  AC_ARG_VAR([PROTOC], [the protobuf compiler])
  AC_PATH_PROG([PROTOC], [protoc], [], [${lionet_prefix:+$lionet_prefix/bin$PATH_SEPARATOR}$PATH])
  AS_IF([test -z "$PROTOC"], [LIONET_MISSING([protoc], [protobuf-compiler])])])
