pkginclude_HEADERS += \
  include/lionet/error.h \
  include/lionet/random.h \
  include/lionet/registry.h \
  include/lionet/shape.h \
  include/lionet/window.h

liblionet_la_SOURCES += \
  src/base/build_info.cc \
  src/base/cores.cc \
  src/base/fail.cc \
  src/base/fault_point.cc \
  src/base/logging.cc \
  src/base/plugins.cc \
  src/base/random.cc \
  src/base/shape.cc \
  src/base/scheduler.cc \
  src/base/text.cc \
  src/base/arithmetic.h \
  src/base/build_info.h \
  src/base/cores.h \
  src/base/dtype.h \
  src/base/fail.h \
  src/base/fault_point.h \
  src/base/logging.h \
  src/base/plugins.h \
  src/base/range.h \
  src/base/scheduler.h \
  src/base/signals.h \
  src/base/stopwatch.h \
  src/base/text.h \
  src/base/utf8.h

test_lionet_test_SOURCES += test/base/base_test.cc test/base/cores_test.cc
