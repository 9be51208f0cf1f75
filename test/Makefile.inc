test_lionet_test_SOURCES += test/main.cc test/support/errors.h test/support/files.cc \
  test/support/files.h test/support/devices.h test/support/finite_differences.cc \
  test/support/finite_differences.h test/support/moments.h

include test/simulation/Makefile.inc

if HAVE_GTEST
check_PROGRAMS = test/lionet_test
TESTS += test/lionet_test
# The tests load the modules at run time.
EXTRA_test_lionet_test_DEPENDENCIES = $(lib_LTLIBRARIES)
else
check-local:
	@echo "The unit tests need GoogleTest. Configure again after:" >&2
	@echo "  sudo apt-get install libgtest-dev libgmock-dev" >&2
	@exit 1
endif

# Every script goes into the tarball, whichever of them this build runs.
EXTRA_DIST += test/fuzz \
  $(wildcard $(foreach dir,test test/* test/*/*,$(srcdir)/$(dir)/*.py $(srcdir)/$(dir)/*.sh))

# A script passes with status 0 and is skipped with 77. It starts in the build folder.
TESTS += test/layering.sh
TEST_EXTENSIONS = .sh .py
SH_LOG_COMPILER = bash
PY_LOG_COMPILER = python3 -B
AM_TESTS_ENVIRONMENT = export LIONET='$(abs_builddir)/lionet' \
  LIONET_TEST='$(abs_builddir)/test/lionet_test' \
  SOURCE_DIR='$(abs_srcdir)' SHARED_DIR='$(abs_srcdir)/../shared';
