liblionet_la_SOURCES += \
  src/data/image/image.cc \
  src/data/image/image_cut.cc \
  src/data/image/image_folder.cc \
  src/data/image/image.h \
  src/data/image/image_cut.h

test_lionet_test_SOURCES += test/data/image_test.cc
test_lionet_test_LDADD += $(LIBJPEG_LIBS)
