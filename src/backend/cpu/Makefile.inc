liblionet_la_SOURCES += \
  src/backend/cpu/attention.cc \
  src/backend/cpu/axes.cc src/backend/cpu/axes.h \
  src/backend/cpu/backend.cc \
  src/backend/cpu/conv.cc \
  src/backend/cpu/layer_norm.cc \
  src/backend/cpu/layout.cc \
  src/backend/cpu/lookahead.h \
  src/backend/cpu/lrn.cc \
  src/backend/cpu/map.cc \
  src/backend/cpu/map_loops.cc src/backend/cpu/map_loops.h \
  src/backend/cpu/map_orders.cc src/backend/cpu/map_orders.h \
  src/backend/cpu/matmul.cc \
  src/backend/cpu/onednn.cc src/backend/cpu/onednn.h \
  src/backend/cpu/openblas.cc src/backend/cpu/openblas.h \
  src/backend/cpu/packed.cc src/backend/cpu/packed.h \
  src/backend/cpu/panel.cc src/backend/cpu/panel.h \
  src/backend/cpu/pool.cc \
  src/backend/cpu/product.cc src/backend/cpu/product.h \
  src/backend/cpu/reduce.cc \
  src/backend/cpu/routine.h \
  src/backend/cpu/rotate.cc \
  src/backend/cpu/scores.cc \
  src/backend/cpu/simd-inl.h \
  src/backend/cpu/targets.h \
  src/backend/cpu/team.cc src/backend/cpu/team.h \
  src/backend/cpu/totals.h \
  src/backend/cpu/unfolded.cc src/backend/cpu/unfolded.h \
  src/backend/cpu/window_links.cc src/backend/cpu/window_links.h \
  src/backend/cpu/winograd.cc src/backend/cpu/winograd.h \
  src/backend/cpu/winograd_tiles.cc src/backend/cpu/winograd_tiles.h \
  src/backend/cpu/winograd_transforms.cc src/backend/cpu/winograd_transforms.h

test_lionet_test_SOURCES += test/backend/cpu_test.cc
test_lionet_test_LDADD += $(HIGHWAY_LIBS)
