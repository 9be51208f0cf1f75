liblionet_la_SOURCES += \
  src/data/text/text.cc \
  src/data/text/text_stream.cc \
  src/data/text/token_width.cc \
  src/data/text/windows.cc
liblionet_la_LIBADD += $(UTF8PROC_LIBS)

test_lionet_test_SOURCES += test/data/text_test.cc
