pkginclude_HEADERS += include/lionet/value.h

liblionet_la_SOURCES += \
  src/graph/activations.cc \
  src/graph/align_maps.cc \
  src/graph/cut.cc \
  src/graph/differentiate.cc \
  src/graph/editor.cc \
  src/graph/elementwise.cc \
  src/graph/fold_slices.cc \
  src/graph/fold_sums.cc \
  src/graph/fuse_maps.cc \
  src/graph/gradient_rules.cc \
  src/graph/graph.cc \
  src/graph/images.cc \
  src/graph/map_merger.cc \
  src/graph/norms.cc \
  src/graph/op.cc \
  src/graph/pad_products.cc \
  src/graph/precision.cc \
  src/graph/prune.cc \
  src/graph/recompute.cc \
  src/graph/resample.cc \
  src/graph/value.cc \
  src/graph/align_maps.h \
  src/graph/differentiate.h \
  src/graph/editor.h \
  src/graph/expression.h \
  src/graph/gradient_rules.h \
  src/graph/graph.h \
  src/graph/map_merger.h \
  src/graph/norms.h \
  src/graph/op.h \
  src/graph/passes.h \
  src/graph/precision.h \
  src/graph/resample.h

test_lionet_test_SOURCES += test/graph/graph_runner.cc test/graph/graph_runner.h \
  test/graph/builders_test.cc test/graph/graph_test.cc test/graph/passes_test.cc
