dnl The feature switches, the compiler and its flags, and the closing summary.

dnl LIONET_FEATURE(NAME, HELP)
dnl Declares --enable-NAME, off by default, but implied by --with-NAME. Leaves enable_NAME as yes or no.
AC_DEFUN([LIONET_FEATURE], [
  AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1], [$2])], [lionet_$1_given=yes],
                [AS_CASE([$with_$1], [no|""], [enable_$1=no], [enable_$1=yes])])
  AS_CASE([$enable_$1], [yes|no], [],
          [AC_MSG_ERROR([--enable-$1 takes yes or no, not '$enable_$1'])])])

dnl Our flags come before the user's CXXFLAGS, which therefore win and are empty by default.
AC_DEFUN([_LIONET_NO_DEFAULT_FLAGS], [: ${CXXFLAGS=}])
AC_DEFUN([LIONET_COMPILER], [AC_REQUIRE([_LIONET_NO_DEFAULT_FLAGS]) AC_REQUIRE([AC_PROG_CXX])])

AC_DEFUN([LIONET_TOOLCHAIN], [
  AC_REQUIRE([AC_SYS_LARGEFILE])
  AC_REQUIRE([PKG_PROG_PKG_CONFIG])
  _LIONET_LINK_THROUGH_DRIVER

  AC_LANG([C++])
  CXX="$CXX -std=c++20"
  AC_MSG_CHECKING([whether $CXX compiles C++20])
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <span>]], [[std::span<int> s; return std::ranges::size(s);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([Lionet needs GCC 12 or Clang 14, or later. On Debian or Ubuntu:
  sudo apt-get install g++])])

  LIONET_COMPILER_LIBRARY([openmp], [-fopenmp], [libomp-dev],
    [#include <omp.h>], [omp_get_max_threads();])

  dnl Without -ffp-contract=off, a*b+c would round differently wherever the compiler fused it.
  LIONET_CXXFLAGS="-Wall -Wextra -Wno-psabi -fopenmp -pthread -ffp-contract=off -fno-semantic-interposition"
  dnl `omp simd` only permits vectorising; Clang warns wherever it then does not.
  AC_COMPILE_IFELSE([AC_LANG_PROGRAM([], [[return __clang__;]])],
                    [LIONET_CXXFLAGS="$LIONET_CXXFLAGS -Wno-pass-failed"])
  AS_IF([test "$enable_debug" = yes], [
    LIONET_CXXFLAGS="$LIONET_CXXFLAGS -O0 -g"
    AC_DEFINE([LIONET_DEBUG], [1], [Back ends wait for the device after each kernel.])
    AC_DEFINE([_GLIBCXX_ASSERTIONS], [1], [The standard library checks indices.])
  ], [
    LIONET_CXXFLAGS="$LIONET_CXXFLAGS -O2"
    LIONET_COLD_CXXFLAGS=-O1
    AC_DEFINE([NDEBUG], [1], [Assertions are off.])])
  AS_IF([test "$enable_werror" = yes], [LIONET_CXXFLAGS="$LIONET_CXXFLAGS -Werror"])

  NO_UNDEFINED=-Wl,--no-undefined
  AS_IF([test "$enable_sanitizers" = yes], [
    LIONET_COMPILER_LIBRARY([sanitizers], [-fsanitize=address,undefined], [libclang-rt-dev])
    LIONET_CXXFLAGS="$LIONET_CXXFLAGS -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
    dnl Clang links the sanitizers' run time into programs only.
    NO_UNDEFINED=])
  AC_SUBST([LIONET_CXXFLAGS])
  AC_SUBST([LIONET_COLD_CXXFLAGS])
  AC_SUBST([NO_UNDEFINED])])

dnl LIONET_COMPILER_LIBRARY(NAME, FLAG, DEBIAN-PACKAGE, PROLOGUE, BODY)
dnl A run time that comes with GCC, and that Clang has in a package of its own.
AC_DEFUN([LIONET_COMPILER_LIBRARY], [
  PROBE_CFLAGS=$2
  LIONET_PROBE([$1], [PROBE], [$4], [$5])
  AS_IF([test "$have_$1" = no], [LIONET_MISSING([$1], [$3])])])

dnl Libtool links C++ libraries with -nostdlib and its own list of run-time libraries, which lacks
dnl those that -fopenmp and -fsanitize bring. Leave that choice to the compiler.
AC_DEFUN([_LIONET_LINK_THROUGH_DRIVER], [
  archive_cmds_CXX=`AS_ECHO(["$archive_cmds_CXX"]) | $SED 's/ -nostdlib//'`
  predep_objects_CXX= postdep_objects_CXX= predeps_CXX= postdeps_CXX= compiler_lib_search_path_CXX=])

dnl The words of summary.txt, which `lionet --version` repeats.
AC_DEFUN([LIONET_SUMMARY], [
  SUMMARY_BACKENDS=cpu
  AS_IF([test "$enable_cuda" = yes], [SUMMARY_BACKENDS="$SUMMARY_BACKENDS cuda"])
  AS_IF([test "$enable_opencl" = yes], [SUMMARY_BACKENDS="$SUMMARY_BACKENDS opencl"])
  AC_SUBST([SUMMARY_BACKENDS])
  AC_SUBST([SUMMARY_COMPILER], [`$CXX --version | $SED 1q`])
  AC_SUBST([SUMMARY_CUDA], [${lionet_cuda_version:-no}])
  AC_SUBST([SUMMARY_CUDNN], [${lionet_cudnn_version:-no}])
  AC_SUBST([SUMMARY_NCCL], [${lionet_nccl_version:-no}])
  SUMMARY_DNNL=no
  AS_IF([test "$have_dnnl" = yes], [
    LIONET_HEADER_VERSION([SUMMARY_DNNL], [$DNNL_CFLAGS], [oneapi/dnnl/dnnl_version.h],
                          [DNNL_VERSION_MAJOR DNNL_VERSION_MINOR])])
  AC_SUBST([SUMMARY_DNNL])
  AC_SUBST([enable_opencl])
  AC_SUBST([enable_python])
  AC_SUBST([enable_debug])
  AC_SUBST([enable_sanitizers])
  AC_SUBST([have_gtest])])

dnl LIONET_HEADER_VERSION(VAR, CPPFLAGS, HEADER, MACROS)
dnl Sets VAR to the values of MACROS, joined by dots.
AC_DEFUN([LIONET_HEADER_VERSION], [
  $1=`printf '@%:@include <$3>\n$4\n' | $CXX $2 $CPPFLAGS -E -P -x c++ - | $SED -n '$s/ /./gp'`])
