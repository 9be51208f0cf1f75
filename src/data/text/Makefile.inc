liblionet_la_SOURCES += \
  src/data/text/text.cc \
  src/data/text/windows.cc \
  src/data/text/text.h \
  src/data/text/windows.h

test_lionet_test_SOURCES += test/data/text_test.cc
