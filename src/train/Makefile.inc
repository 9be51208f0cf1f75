liblionet_la_SOURCES += \
  src/train/batches.cc \
  src/train/clipper.cc \
  src/train/clocks.cc \
  src/train/diagnosis.cc \
  src/train/exchange.cc \
  src/train/fit.cc \
  src/train/frames.cc \
  src/train/inference.cc \
  src/train/latch.cc \
  src/train/layer_probe.cc \
  src/train/model.cc \
  src/train/phase_runner.cc \
  src/train/probe_program.cc \
  src/train/process.cc \
  src/train/reconciler.cc \
  src/train/replica.cc \
  src/train/roles.cc \
  src/train/server.cc \
  src/train/text_model.cc \
  src/train/tree_sum.cc \
  src/train/worker.cc \
  src/train/batches.h \
  src/train/clipper.h \
  src/train/clocks.h \
  src/train/diagnosis.h \
  src/train/exchange.h \
  src/train/fit.h \
  src/train/frames.h \
  src/train/inference.h \
  src/train/latch.h \
  src/train/layer_probe.h \
  src/train/model.h \
  src/train/phase_runner.h \
  src/train/probe_program.h \
  src/train/process.h \
  src/train/reconciler.h \
  src/train/replica.h \
  src/train/roles.h \
  src/train/server.h \
  src/train/station.h \
  src/train/text_model.h \
  src/train/topology.h \
  src/train/tree_sum.h \
  src/train/worker.h

test_lionet_test_SOURCES += test/train/tree_sum_test.cc
