pkginclude_HEADERS += include/lionet/value.h

liblionet_la_SOURCES += \
  src/graph/activations.cc \
  src/graph/attention.cc \
  src/graph/differentiate.cc \
  src/graph/einsum.cc \
  src/graph/elementwise.cc \
  src/graph/gradient_rules.cc \
  src/graph/graph.cc \
  src/graph/images.cc \
  src/graph/norms.cc \
  src/graph/op.cc \
  src/graph/op_traits.cc \
  src/graph/resample.cc \
  src/graph/solve.cc \
  src/graph/value.cc \
  src/graph/passes/align_maps.cc \
  src/graph/passes/chain_ops.cc \
  src/graph/passes/chunk_scores.cc \
  src/graph/passes/compose_moves.cc \
  src/graph/passes/cut.cc \
  src/graph/passes/editor.cc \
  src/graph/passes/factor_batch_norms.cc \
  src/graph/passes/fold_addends.cc \
  src/graph/passes/fold_slices.cc \
  src/graph/passes/fold_sums.cc \
  src/graph/passes/fuse_maps.cc \
  src/graph/passes/hoist_maps.cc \
  src/graph/passes/inline_cheap_values.cc \
  src/graph/passes/join_casts.cc \
  src/graph/passes/map_merger.cc \
  src/graph/passes/merge_constants.cc \
  src/graph/passes/pad_products.cc \
  src/graph/passes/precision.cc \
  src/graph/passes/prune.cc \
  src/graph/passes/recompute_rounds.cc \
  src/graph/passes/remake_activations.cc \
  src/graph/passes/widen_inputs.cc

test_lionet_test_SOURCES += test/graph/graph_runner.cc test/graph/graph_runner.h \
  test/graph/attend_over_time.h test/graph/attention_test.cc \
  test/graph/builders_test.cc test/graph/graph_test.cc test/graph/passes_test.cc \
  test/graph/linear_algebra_test.cc test/graph/memory_passes_test.cc \
  test/graph/move_passes_test.cc test/graph/factor_batch_norms_test.cc
