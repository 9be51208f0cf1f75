pkginclude_HEADERS += include/lionet/reader.h

liblionet_la_SOURCES += \
  src/data/array_file.cc \
  src/data/arrays.cc \
  src/data/cifar.cc \
  src/data/csv.cc \
  src/data/csv_header.cc \
  src/data/csv_rows.cc \
  src/data/dataset.cc \
  src/data/file_kind.cc \
  src/data/hold_out.cc \
  src/data/image.cc \
  src/data/image_cut.cc \
  src/data/image_folder.cc \
  src/data/input_checks.cc \
  src/data/input_stream.cc \
  src/data/kvfile.cc \
  src/data/new_data.cc \
  src/data/parallel.cc \
  src/data/prefetcher.cc \
  src/data/sample_order.cc \
  src/data/stored_bytes.cc \
  src/data/survey.cc \
  src/data/table.cc \
  src/data/table_file.cc \
  src/data/table_survey.cc \
  src/data/text.cc \
  src/data/windows.cc \
  src/data/array_file.h \
  src/data/csv_header.h \
  src/data/csv_rows.h \
  src/data/dataset.h \
  src/data/file_kind.h \
  src/data/half.h \
  src/data/hold_out.h \
  src/data/image.h \
  src/data/image_cut.h \
  src/data/input_checks.h \
  src/data/input_stream.h \
  src/data/kvfile_entry.h \
  src/data/new_data.h \
  src/data/parallel.h \
  src/data/parsed_rows.h \
  src/data/prefetcher.h \
  src/data/sample_order.h \
  src/data/stored_bytes.h \
  src/data/survey.h \
  src/data/surveyor.h \
  src/data/table.h \
  src/data/table_file.h \
  src/data/text.h \
  src/data/values.h \
  src/data/windows.h

test_lionet_test_SOURCES += \
  test/data/array_test.cc \
  test/data/dataset_test.cc \
  test/data/image_test.cc \
  test/data/input_checks_test.cc \
  test/data/input_test.h \
  test/data/stream_test.cc \
  test/data/table_test.cc \
  test/data/text_test.cc
test_lionet_test_LDADD += $(LIBJPEG_LIBS)
