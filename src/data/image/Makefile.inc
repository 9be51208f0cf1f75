liblionet_la_SOURCES += \
  src/data/image/bmp.cc \
  src/data/image/image.cc \
  src/data/image/image_cut.cc \
  src/data/image/image_folder.cc \
  src/data/image/image_set.cc \
  src/data/image/image_table.cc \
  src/data/image/jpeg.cc \
  src/data/image/listing.cc \
  src/data/image/mask.cc \
  src/data/image/mask_classes.cc \
  src/data/image/pairs.cc \
  src/data/image/png.cc \
  src/data/image/png_writer.cc \
  src/data/image/resample.cc \
  src/data/image/resample_rgb.cc \
  src/data/image/tiff.cc \
  src/data/image/webp.cc

test_lionet_test_SOURCES += test/data/image_bytes.h test/data/image_test.cc test/data/mask_test.cc
test_lionet_test_LDADD += $(LIBJPEG_LIBS) $(LIBTIFF_LIBS)
