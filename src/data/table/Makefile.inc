liblionet_la_SOURCES += \
  src/data/table/categories.cc \
  src/data/table/column_schema.cc \
  src/data/table/csv_header.cc \
  src/data/table/csv_rows.cc \
  src/data/table/dates.cc \
  src/data/table/json_rows.cc \
  src/data/table/numbers.cc \
  src/data/table/schema.cc \
  src/data/table/series.cc \
  src/data/table/table.cc \
  src/data/table/table_file.cc \
  src/data/table/textfile.cc

test_lionet_test_SOURCES += test/data/columns_test.cc test/data/table_test.cc
