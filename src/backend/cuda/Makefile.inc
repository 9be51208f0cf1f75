liblionet_cuda_la_SOURCES += \
  src/backend/cuda/backend.cc \
  src/backend/cuda/backend.h \
  src/backend/cuda/capture.h \
  src/backend/cuda/compiler.cc \
  src/backend/cuda/compiler.h \
  src/backend/cuda/cublas.cc \
  src/backend/cuda/cublas.h \
  src/backend/cuda/cudnn.h \
  src/backend/cuda/downloader.cc \
  src/backend/cuda/downloader.h \
  src/backend/cuda/family.h \
  src/backend/cuda/fused_attention.cc \
  src/backend/cuda/fused_attention.h \
  src/backend/cuda/nccl_collective.h \
  src/backend/cuda/provider.cc \
  src/backend/cuda/shared_kernels.cc \
  src/backend/cuda/shared_kernels.h \
  src/backend/cuda/side_stream.h \
  src/backend/cuda/status.h \
  src/backend/cuda/trial.cc \
  src/backend/cuda/trial.h \
  src/backend/cuda/tuner.cc \
  src/backend/cuda/tuner.h \
  src/backend/cuda/uploader.cc \
  src/backend/cuda/uploader.h
if HAVE_CUDNN
liblionet_cuda_la_SOURCES += src/backend/cuda/cudnn.cc
endif
if HAVE_NCCL
liblionet_cuda_la_SOURCES += src/backend/cuda/nccl_collective.cc
endif

test_lionet_test_SOURCES += test/backend/cuda/cuda_test.cc
test_lionet_test_LDADD += liblionet-cuda.la
