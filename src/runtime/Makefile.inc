liblionet_la_SOURCES += \
  src/runtime/backend.cc \
  src/runtime/chain.cc \
  src/runtime/device.cc \
  src/runtime/devices.cc \
  src/runtime/graph_kernels.cc \
  src/runtime/memory_plan.cc \
  src/runtime/occupancy.cc \
  src/runtime/program.cc \
  src/runtime/streaming.cc

# The op table.
liblionet_la_SOURCES += \
  src/runtime/op_cases/attention_spread.cc \
  src/runtime/op_cases/cases.cc \
  src/runtime/op_cases/forward.cc \
  src/runtime/op_cases/maps.cc \
  src/runtime/op_cases/solves.cc \
  src/runtime/op_cases/runner.cc
test_lionet_test_SOURCES += \
  test/backend/op_check.cc \
  test/backend/op_check.h \
  test/backend/op_check_test.cc \
  test/backend/op_proxy.h \
  test/backend/op_reference.cc \
  test/backend/op_reference.h \
  test/backend/op_reference_attention.h \
  test/backend/op_reference_estimate.h \
  test/backend/op_reference_operators.h \
  test/backend/op_reference_solve.h \
  test/backend/op_table_test.cc

liblionet_la_SOURCES += src/runtime/op_cases/cross_check.cc
test_lionet_test_SOURCES += test/runtime/bf16_test.cc test/runtime/runtime_test.cc
test_lionet_test_SOURCES += test/runtime/chain_test.cc test/runtime/streaming_test.cc
