liblionet_kernels_la_SOURCES += \
  src/backend/kernels/attention.cc \
  src/backend/kernels/binary_cache.cc \
  src/backend/kernels/depthwise_tiles.cc \
  src/backend/kernels/epilogue.cc \
  src/backend/kernels/gemm.cc \
  src/backend/kernels/map.cc \
  src/backend/kernels/map_writer.cc \
  src/backend/kernels/movement.cc \
  src/backend/kernels/plan.cc \
  src/backend/kernels/planner.cc \
  src/backend/kernels/reduce.cc \
  src/backend/kernels/rows.cc \
  src/backend/kernels/solve.cc \
  src/backend/kernels/tensor_product.cc \
  src/backend/kernels/tiling.cc \
  src/backend/kernels/window.cc

liblionet_kernels_la_LIBADD = $(FMT_LIBS) $(XXHASH_LIBS)

KERNEL_FILES = \
  src/backend/kernels/attention.cl \
  src/backend/kernels/attention_setup.cl \
  src/backend/kernels/attention_tiles.cl \
  src/backend/kernels/conv.cl \
  src/backend/kernels/depthwise.cl \
  src/backend/kernels/depthwise_tiles.cl \
  src/backend/kernels/epilogue.cl \
  src/backend/kernels/fold.cl \
  src/backend/kernels/gemm.cl \
  src/backend/kernels/layer_norm.cl \
  src/backend/kernels/lrn.cl \
  src/backend/kernels/map.cl \
  src/backend/kernels/matmul.cl \
  src/backend/kernels/moments.cl \
  src/backend/kernels/movement.cl \
  src/backend/kernels/pool.cl \
  src/backend/kernels/prelude.cl \
  src/backend/kernels/random.cl \
  src/backend/kernels/reduce.cl \
  src/backend/kernels/rows.cl \
  src/backend/kernels/scores.cl \
  src/backend/kernels/solve.cl \
  src/backend/kernels/sum.cl \
  src/backend/kernels/tensor_grad_weight.cl \
  src/backend/kernels/tensor_product.cl \
  src/backend/kernels/tensor_tiles.cl \
  src/backend/kernels/tile_products.cl \
  src/backend/kernels/unfold.cl \
  src/backend/kernels/window.cl
dist_noinst_DATA += $(KERNEL_FILES)

# Each file becomes one raw string of kernels::EmbeddedFiles().
nodist_liblionet_kernels_la_SOURCES += gen/embedded_kernels.cc
gen/embedded_kernels.cc: $(KERNEL_FILES)
	$(AM_V_GEN)$(MKDIR_P) gen && { \
	  echo '#include "backend/kernels/planner.h"'; \
	  echo 'const std::map<std::string_view, std::string_view>& lionet::kernels::EmbeddedFiles() {'; \
	  echo 'static const std::map<std::string_view, std::string_view> kFiles = {'; \
	  for file in $^; do \
	    echo "{\"$$(basename $$file .cl)\", R\"cl(" && cat $$file && echo ')cl"},' || exit; \
	  done; \
	  echo '}; return kFiles; }'; \
	} >$@.tmp && mv $@.tmp $@

test_lionet_test_SOURCES += test/backend/kernels/chain_cases.cc test/backend/kernels/chain_cases.h \
  test/backend/kernels/chains_test.cc test/backend/kernels/kernels_test.cc
test_lionet_test_LDADD += liblionet-kernels.la
