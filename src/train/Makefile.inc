liblionet_la_SOURCES += \
  src/train/buckets.cc \
  src/train/debug/diagnosis.cc \
  src/train/debug/layer_probe.cc \
  src/train/exchange/clipper.cc \
  src/train/exchange/communicator_links.cc \
  src/train/exchange/exchange.cc \
  src/train/exchange/feature_split.cc \
  src/train/exchange/frames.cc \
  src/train/exchange/hogwild.cc \
  src/train/exchange/in_place.cc \
  src/train/exchange/local_sgd.cc \
  src/train/exchange/parameter_server.cc \
  src/train/exchange/reconciler.cc \
  src/train/exchange/sharded.cc \
  src/train/exchange/tensor_links.cc \
  src/train/exchange/tree_sum.cc \
  src/train/executable.cc \
  src/train/process.cc \
  src/train/roles.cc \
  src/train/server/gradient_sum.cc \
  src/train/server/server_memory.cc \
  src/train/server/server.cc \
  src/train/server/staleness.cc \
  src/train/state/loader.cc \
  src/train/state/snapshots.cc \
  src/train/state/state_io.cc \
  src/train/training_plan.cc \
  src/train/weight_layout.cc \
  src/train/worker/batches.cc \
  src/train/worker/finite_guard.cc \
  src/train/worker/fit.cc \
  src/train/worker/label_totals.cc \
  src/train/worker/phase_runner.cc \
  src/train/worker/replica.cc \
  src/train/worker/reporter.cc \
  src/train/worker/worker.cc

test_lionet_test_SOURCES += test/train/exchange_test.cc test/train/weight_layout_test.cc
test_lionet_test_SOURCES += test/train/state_io_test.cc test/train/tree_sum_test.cc
