liblionet_cuda_la_SOURCES += \
  src/backend/cuda/backend.cc \
  src/backend/cuda/backend_chains.cc \
  src/backend/cuda/backend_families.cc \
  src/backend/cuda/compiler.cc \
  src/backend/cuda/cublas.cc \
  src/backend/cuda/downloader.cc \
  src/backend/cuda/fused_attention.cc \
  src/backend/cuda/overlap.cc \
  src/backend/cuda/provider.cc \
  src/backend/cuda/shared_kernels.cc \
  src/backend/cuda/shared_memory.cc \
  src/backend/cuda/trial.cc \
  src/backend/cuda/tuner.cc \
  src/backend/cuda/unfolded.cc \
  src/backend/cuda/uploader.cc
if HAVE_CUDNN
liblionet_cuda_la_SOURCES += src/backend/cuda/cudnn.cc
endif
if HAVE_NCCL
liblionet_cuda_la_SOURCES += src/backend/cuda/nccl_communicator.cc
endif

test_lionet_test_SOURCES += test/backend/cuda/chains_test.cc test/backend/cuda/cuda_test.cc
test_lionet_test_LDADD += liblionet-cuda.la
