liblionet_la_SOURCES += \
  src/backend/cpu/amx.cc \
  src/backend/cpu/attention.cc \
  src/backend/cpu/axes.cc \
  src/backend/cpu/backend.cc \
  src/backend/cpu/blocks.cc \
  src/backend/cpu/conv.cc \
  src/backend/cpu/depthwise.cc \
  src/backend/cpu/few_rows.cc \
  src/backend/cpu/gathered.cc \
  src/backend/cpu/layer_norm.cc \
  src/backend/cpu/layout.cc \
  src/backend/cpu/lrn.cc \
  src/backend/cpu/map.cc \
  src/backend/cpu/map_loops.cc \
  src/backend/cpu/map_orders.cc \
  src/backend/cpu/matmul.cc \
  src/backend/cpu/memory.cc \
  src/backend/cpu/multiplier.cc \
  src/backend/cpu/onednn.cc \
  src/backend/cpu/openblas.cc \
  src/backend/cpu/operand.cc \
  src/backend/cpu/packed.cc \
  src/backend/cpu/panel.cc \
  src/backend/cpu/patches.cc \
  src/backend/cpu/pool.cc \
  src/backend/cpu/product.cc \
  src/backend/cpu/reduce.cc \
  src/backend/cpu/rotate.cc \
  src/backend/cpu/scores.cc \
  src/backend/cpu/solve.cc \
  src/backend/cpu/team.cc \
  src/backend/cpu/widened.cc \
  src/backend/cpu/window_links.cc \
  src/backend/cpu/winograd.cc \
  src/backend/cpu/winograd_tiles.cc \
  src/backend/cpu/winograd_transforms.cc

test_lionet_test_SOURCES += test/backend/cpu_bf16_test.cc test/backend/cpu_cases.h \
  test/backend/cpu_test.cc
test_lionet_test_LDADD += $(HIGHWAY_LIBS)
