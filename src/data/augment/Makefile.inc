liblionet_la_SOURCES += \
  src/data/augment/augmenter.cc \
  src/data/augment/colours.cc \
  src/data/augment/mix.cc \
  src/data/augment/warp.cc
