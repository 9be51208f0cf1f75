pkginclude_HEADERS += include/lionet/reader.h

liblionet_la_SOURCES += \
  src/data/class_counts.cc \
  src/data/class_names.cc \
  src/data/dataset.cc \
  src/data/epochs.cc \
  src/data/file_kind.cc \
  src/data/hold_out.cc \
  src/data/input_settings.cc \
  src/data/input_stream.cc \
  src/data/new_data.cc \
  src/data/parallel.cc \
  src/data/pinned_split.cc \
  src/data/pins.cc \
  src/data/prefetcher.cc \
  src/data/reader.cc \
  src/data/readers.cc \
  src/data/sample_order.cc \
  src/data/schema_inference.cc \
  src/data/split.cc \
  src/data/stored_bytes.cc \
  src/data/target_scaling.cc

test_lionet_test_SOURCES += \
  test/data/dataset_test.cc \
  test/data/input_checks_test.cc \
  test/data/input_test.h \
  test/data/reader_test.cc \
  test/data/split_test.cc \
  test/data/stream_test.cc

include src/data/array/Makefile.inc
include src/data/augment/Makefile.inc
include src/data/image/Makefile.inc
include src/data/table/Makefile.inc
include src/data/text/Makefile.inc
