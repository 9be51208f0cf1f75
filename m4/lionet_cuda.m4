dnl NVIDIA's libraries. Kernels are compiled at run time, so nvcc is not needed; nothing links
dnl libcuda, so neither is a driver.

AC_DEFUN([LIONET_CUDA], [
  LIONET_WITH([cuda], [the CUDA toolkit (default: $CUDA_HOME, else /usr/local/cuda)])
  for lionet_dir in "$CUDA_HOME" /usr/local/cuda; do
    AS_IF([test -z "$lionet_prefix" && test -f "$lionet_dir/include/cuda_runtime_api.h"],
          [lionet_prefix=$lionet_dir])
  done
  CUDA_CFLAGS= CUDA_LIBS="-lcublasLt -lnvrtc -lcudart"
  LIONET_USE_PREFIX([CUDA], [$lionet_prefix])
  LIONET_PROBE([cuda], [CUDA],
    [#include <cublasLt.h>
     #include <cuda_runtime_api.h>
     #include <nvrtc.h>],
    [static_assert(CUDART_VERSION >= 12000);
     cudaGetDeviceCount(0); nvrtcVersion(0, 0); cublasLtGetVersion();])
  AS_IF([test "$have_cuda" = yes], [
    AC_DEFINE([HAVE_CUDA], [1], [The CUDA back end is built.])
    LIONET_HEADER_VERSION([lionet_cuda_version], [$CUDA_CFLAGS], [cuda_runtime_api.h], [0 CUDART_VERSION])
    lionet_cuda_version=${lionet_cuda_version@%:@0.}
    lionet_cuda_version=$((lionet_cuda_version / 1000)).$((lionet_cuda_version % 1000 / 10))
  ], [
    LIONET_MISSING([CUDA 12], [cuda-toolkit], [cuda-toolkit is in NVIDIA's apt repository.])])])

AC_DEFUN([LIONET_CUDNN], [
  LIONET_WITH([cudnn], [find cuDNN under DIR])
  CUDNN_CFLAGS=$CUDA_CFLAGS CUDNN_LIBS="-lcudnn $CUDA_LIBS"
  LIONET_USE_PREFIX([CUDNN], [$lionet_prefix])
  LIONET_PROBE([cudnn], [CUDNN], [#include <cudnn.h>],
               [static_assert(CUDNN_MAJOR >= 9); cudnnBackendFinalize(0);])
  AS_IF([test "$have_cudnn" = yes], [
    AC_DEFINE([HAVE_CUDNN], [1], [The CUDA back end has cuDNN.])
    LIONET_HEADER_VERSION([lionet_cudnn_version], [$CUDNN_CFLAGS], [cudnn_version.h],
                          [CUDNN_MAJOR CUDNN_MINOR])
  ], [
    lionet_cuda_major=${lionet_cuda_version%.*}
    LIONET_MISSING([cuDNN 9], [libcudnn9-dev-cuda-${lionet_cuda_major:-13}],
                   [libcudnn9-dev is in NVIDIA's apt repository.])])
  _LIONET_CUDNN_FRONTEND])

AC_DEFUN([LIONET_NCCL], [
  LIONET_WITH([nccl], [find NCCL under DIR])
  NCCL_CFLAGS=$CUDA_CFLAGS NCCL_LIBS="-lnccl $CUDA_LIBS"
  LIONET_USE_PREFIX([NCCL], [$lionet_prefix])
  LIONET_PROBE([nccl], [NCCL], [#include <nccl.h>], [ncclGetLastError(0);])
  AS_IF([test "$have_nccl" = yes], [
    AC_DEFINE([HAVE_NCCL], [1], [The CUDA back end has NCCL.])
    LIONET_HEADER_VERSION([lionet_nccl_version], [$NCCL_CFLAGS], [nccl.h], [NCCL_MAJOR NCCL_MINOR])
  ], [
    LIONET_MISSING([NCCL], [libnccl-dev], [libnccl-dev is in NVIDIA's apt repository.])])])

dnl NVIDIA's headers for the graph API: beside cuDNN's, or where pip has put them.
AC_DEFUN([_LIONET_CUDNN_FRONTEND], [
  LIONET_WITH([cudnn-frontend], [cudnn-frontend's headers are in DIR/include (default: pip's folder)])
  AS_IF([test -z "$lionet_prefix"], [
    lionet_prefix=`python3 -c 'import importlib.metadata as m
print(m.distribution("nvidia-cudnn-frontend").locate_file(""))' 2>&AS_MESSAGE_LOG_FD`])
  FRONTEND_CFLAGS=$CUDNN_CFLAGS
  AS_CASE([$lionet_prefix], [/usr|""], [],
          [FRONTEND_CFLAGS="-isystem $lionet_prefix/include $CUDNN_CFLAGS"])
  LIONET_PROBE([cudnn_frontend], [FRONTEND], [#include <cudnn_frontend_version.h>],
               [static_assert(CUDNN_FRONTEND_VERSION >= 11600);])
  AS_IF([test "$have_cudnn_frontend" = yes], [CUDNN_CFLAGS=$FRONTEND_CFLAGS], [
    LIONET_MISSING([cudnn-frontend 1.16], [], [cudnn-frontend is a package of headers:
  python3 -m pip install --upgrade --no-deps --target DIR 'nvidia-cudnn-frontend>=1.16'
and configure with --with-cudnn-frontend=DIR.])])])
