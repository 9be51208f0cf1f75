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
  src/base/text.cc

test_lionet_test_SOURCES += test/base/base_test.cc test/base/cores_test.cc test/base/dtype_test.cc
