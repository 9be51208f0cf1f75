liblionet_la_SOURCES += \
  src/train/debug/diagnosis.cc \
  src/train/debug/layer_probe.cc \
  src/train/debug/probe_program.cc \
  src/train/exchange/clipper.cc \
  src/train/exchange/exchange.cc \
  src/train/exchange/frames.cc \
  src/train/exchange/tree_sum.cc \
  src/train/process.cc \
  src/train/roles.cc \
  src/train/server/clocks.cc \
  src/train/server/reconciler.cc \
  src/train/server/server.cc \
  src/train/training_plan.cc \
  src/train/worker/batches.cc \
  src/train/worker/finite_guard.cc \
  src/train/worker/fit.cc \
  src/train/worker/phase_runner.cc \
  src/train/worker/replica.cc \
  src/train/worker/worker.cc \
  src/train/debug/diagnosis.h \
  src/train/debug/layer_probe.h \
  src/train/debug/probe_program.h \
  src/train/exchange/clipper.h \
  src/train/exchange/exchange.h \
  src/train/exchange/frames.h \
  src/train/exchange/tree_sum.h \
  src/train/process.h \
  src/train/process_context.h \
  src/train/roles.h \
  src/train/server/clocks.h \
  src/train/server/reconciler.h \
  src/train/server/server.h \
  src/train/topology.h \
  src/train/training_plan.h \
  src/train/worker/batches.h \
  src/train/worker/finite_guard.h \
  src/train/worker/fit.h \
  src/train/worker/phase_runner.h \
  src/train/worker/replica.h \
  src/train/worker/worker.h

test_lionet_test_SOURCES += test/train/tree_sum_test.cc
