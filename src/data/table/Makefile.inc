liblionet_la_SOURCES += \
  src/data/table/csv_header.cc \
  src/data/table/csv_rows.cc \
  src/data/table/json_rows.cc \
  src/data/table/numbers.cc \
  src/data/table/schema.cc \
  src/data/table/table.cc \
  src/data/table/table_file.cc

test_lionet_test_SOURCES += test/data/table_test.cc
