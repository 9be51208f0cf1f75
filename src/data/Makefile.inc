pkginclude_HEADERS += include/lionet/reader.h

liblionet_la_SOURCES += \
  src/data/cifar.cc \
  src/data/csv.cc \
  src/data/csv_rows.cc \
  src/data/dataset.cc \
  src/data/idx.cc \
  src/data/input_stream.cc \
  src/data/kvfile.cc \
  src/data/prefetcher.cc \
  src/data/sample_order.cc \
  src/data/text.cc \
  src/data/csv_rows.h \
  src/data/dataset.h \
  src/data/input_stream.h \
  src/data/kvfile_entry.h \
  src/data/prefetcher.h \
  src/data/record_shape.h \
  src/data/sample_order.h \
  src/data/text.h \
  src/data/values.h

test_lionet_test_SOURCES += test/data/dataset_test.cc test/data/stream_test.cc test/data/text_test.cc
