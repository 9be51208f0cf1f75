liblionet_la_SOURCES += \
  src/runtime/devices.cc \
  src/runtime/backend.h \
  src/runtime/devices.h
