liblionet_la_SOURCES += \
  src/train/batches.cc \
  src/train/exchange.cc \
  src/train/fit.cc \
  src/train/frames.cc \
  src/train/model.cc \
  src/train/phase_runner.cc \
  src/train/process.cc \
  src/train/replica.cc \
  src/train/server.cc \
  src/train/tree_sum.cc \
  src/train/worker.cc \
  src/train/batches.h \
  src/train/exchange.h \
  src/train/fit.h \
  src/train/frames.h \
  src/train/model.h \
  src/train/phase_runner.h \
  src/train/process.h \
  src/train/replica.h \
  src/train/server.h \
  src/train/tree_sum.h \
  src/train/worker.h
