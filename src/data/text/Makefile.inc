liblionet_la_SOURCES += \
  src/data/text/text.cc \
  src/data/text/text_stream.cc \
  src/data/text/token_width.cc \
  src/data/text/windows.cc \
  src/data/text/text.h \
  src/data/text/text_stream.h \
  src/data/text/token_width.h \
  src/data/text/windows.h
liblionet_la_LIBADD += $(UTF8PROC_LIBS)

test_lionet_test_SOURCES += test/data/text_test.cc
