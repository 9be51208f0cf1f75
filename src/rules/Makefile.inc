liblionet_la_SOURCES += \
  src/rules/rules.cc \
  src/rules/rules.h
