liblionet_la_SOURCES += \
  src/graph/op.cc \
  src/graph/expression.h \
  src/graph/op.h
