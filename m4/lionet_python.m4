dnl What the Python package is built with, and where it goes.

dnl LIONET_ASK_PYTHON(VAR, EXPRESSION)
AC_DEFUN([LIONET_ASK_PYTHON], [
  $1=`"$PYTHON" -c 'import site, sys, sysconfig; print($2)' "$lionet_root" 2>&AS_MESSAGE_LOG_FD`])

AC_DEFUN([LIONET_PYTHON], [
  AC_ARG_VAR([PYTHON], [the Python, 3.11 or later, that --enable-python builds for])
  AC_ARG_VAR([PYTHON_DIR], [where the Python package is installed])
  AC_PATH_PROG([PYTHON], [python3], [false])
  AS_IF([test "$prefix" = NONE], [lionet_root=$ac_default_prefix], [lionet_root=${prefix%/}])
  LIONET_ASK_PYTHON([lionet_python_version], [sysconfig.get_python_version()])
  LIONET_ASK_PYTHON([lionet_python_headers], [sysconfig.get_path("include")])
  dnl A folder that this Python searches, if it has one under the prefix.
  AS_IF([test -z "$PYTHON_DIR"], [
    LIONET_ASK_PYTHON([PYTHON_DIR],
      [next((d for d in site.getsitepackages() if d.startswith(sys.argv@<:@1@:>@ + "/lib")), "")])])
  AS_IF([test -z "$PYTHON_DIR"],
        [PYTHON_DIR="\${exec_prefix}/lib/python$lionet_python_version/site-packages"])

  LIONET_WITH([pybind11], [find pybind11 under DIR])
  PYBIND11_CFLAGS="-isystem $lionet_python_headers"
  AS_IF([test -n "$lionet_prefix"], [PYBIND11_CFLAGS="$PYBIND11_CFLAGS -isystem $lionet_prefix/include"])
  LIONET_PROBE([pybind11], [PYBIND11],
    [#include <Python.h>
     #if !__has_include(<pybind11/pybind11.h>) || PY_VERSION_HEX < 0x030B0000
     #error
     #endif])
  AS_IF([test "$have_pybind11" = no],
        [LIONET_MISSING([Python 3.11 with its headers and pybind11], [python3-dev pybind11-dev python3-numpy])])])
