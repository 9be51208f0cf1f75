liblionet_la_SOURCES += \
  src/runtime/backend.cc \
  src/runtime/device.cc \
  src/runtime/devices.cc \
  src/runtime/memory_plan.cc \
  src/runtime/occupancy.cc \
  src/runtime/program.cc \
  src/runtime/backend.h \
  src/runtime/block_index.h \
  src/runtime/device.h \
  src/runtime/devices.h \
  src/runtime/memory_plan.h \
  src/runtime/occupancy.h \
  src/runtime/program.h

# The op table.
liblionet_la_SOURCES += \
  src/runtime/op_cases/cases.cc \
  src/runtime/op_cases/cases.h \
  src/runtime/op_cases/forward.cc \
  src/runtime/op_cases/list.h \
  src/runtime/op_cases/maps.cc \
  src/runtime/op_cases/runner.cc \
  src/runtime/op_cases/runner.h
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
  test/backend/op_table_test.cc

liblionet_la_SOURCES += src/runtime/op_cases/cross_check.cc src/runtime/op_cases/cross_check.h
test_lionet_test_SOURCES += test/runtime/bf16_test.cc test/runtime/runtime_test.cc
