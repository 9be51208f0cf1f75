liblionet_opencl_la_SOURCES += \
  src/backend/opencl/api.cc \
  src/backend/opencl/backend.cc \
  src/backend/opencl/compiler.cc \
  src/backend/opencl/device.cc \
  src/backend/opencl/uploader.cc

test_lionet_test_SOURCES += test/backend/opencl/opencl_test.cc
test_lionet_test_LDADD += liblionet-opencl.la $(OPENCL_LIBS)

# Libtool makes a shared library only of one that has a place to be installed.
check_LTLIBRARIES = test/faulty_driver.la
test_faulty_driver_la_SOURCES = test/backend/opencl/faulty_driver.cc
test_faulty_driver_la_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
test_faulty_driver_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)

TESTS += \
  test/backend/opencl/drivers_test.py \
  test/backend/opencl/oclgrind_test.sh \
  test/backend/opencl/rusticl_test.py \
  test/backend/opencl/small_devices_test.sh
