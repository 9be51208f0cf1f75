liblionet_la_SOURCES += \
  src/data/array/array_file.cc \
  src/data/array/arrays.cc \
  src/data/array/cifar.cc \
  src/data/array/kvfile.cc \
  src/data/array/npz.cc

test_lionet_test_SOURCES += test/data/array_test.cc test/data/npz_bytes.h
