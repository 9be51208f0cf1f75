AC_PREREQ([2.71])
AC_INIT([Lionet], [0.1.0], [], [lionet])
AC_CONFIG_SRCDIR([include/lionet/error.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects nostdinc no-define tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

LIONET_FEATURE([cuda], [build the CUDA back end])
LIONET_FEATURE([cudnn], [use cuDNN 9 in the CUDA back end; implies --enable-cuda])
LIONET_FEATURE([nccl], [let CUDA workers sum gradients with NCCL; implies --enable-cuda])
LIONET_FEATURE([opencl], [build the OpenCL back end])
LIONET_FEATURE([python], [build the Python package])
LIONET_FEATURE([debug], [-O0 -g, assertions, and a device sync after each kernel])
LIONET_FEATURE([sanitizers], [build with AddressSanitizer and UndefinedBehaviorSanitizer])
LIONET_FEATURE([werror], [make compiler warnings errors])
AS_IF([test "$enable_cudnn" = yes || test "$enable_nccl" = yes], [
  AS_IF([test "$enable_cuda" = no && test "$lionet_cuda_given" = yes],
        [AC_MSG_ERROR([--enable-cudnn and --enable-nccl need CUDA; drop them or --disable-cuda])])
  enable_cuda=yes])

LIONET_COMPILER
LT_INIT([disable-static])
LIONET_TOOLCHAIN

LIONET_LIBRARY([protobuf], [PROTOBUF], [protobuf], [-lprotobuf], [libprotobuf-dev],
  [#include <google/protobuf/stubs/common.h>], [google::protobuf::ShutdownProtobufLibrary();])
LIONET_PROTOC
LIONET_LIBRARY([zeromq], [ZEROMQ], [libzmq], [-lzmq], [libzmq3-dev],
  [#include <zmq.h>], [static_assert(ZMQ_VERSION >= ZMQ_MAKE_VERSION(4, 3, 3)); zmq_ctx_new();])
LIONET_LIBRARY([cppzmq], [CPPZMQ], [], [], [cppzmq-dev],
  [#if !__has_include(<zmq.hpp>)
   #error
   #endif])
LIONET_LIBRARY([glog], [GLOG], [libglog], [-lglog], [libgoogle-glog-dev],
  [#define GLOG_USE_GLOG_EXPORT 1
   #include <glog/logging.h>], [google::IsGoogleLoggingInitialized();])
AC_DEFINE([GLOG_USE_GLOG_EXPORT], [1], [The headers of glog 0.7 demand this.])
LIONET_LIBRARY([openblas], [OPENBLAS], [openblas], [-lopenblas], [libopenblas-dev],
  [#include <cblas.h>], [openblas_get_parallel();])
LIONET_LIBRARY([highway], [HIGHWAY], [libhwy], [-lhwy], [libhwy-dev],
  [#include <hwy/targets.h>], [hwy::SupportedTargets();])
LIONET_LIBRARY([cli11], [CLI11], [CLI11], [], [libcli11-dev],
  [#include <CLI/Version.hpp>], [static_assert(CLI11_VERSION_MAJOR >= 2);])
LIONET_LIBRARY([fmt], [FMT], [fmt], [-lfmt], [libfmt-dev],
  [#include <fmt/core.h>], [static_assert(FMT_VERSION >= 90000); fmt::print("{}", 1);])
LIONET_LIBRARY([json], [JSON], [nlohmann_json], [], [nlohmann-json3-dev],
  [#include <nlohmann/json_fwd.hpp>], [static_assert(NLOHMANN_JSON_VERSION_MAJOR >= 3);])
LIONET_LIBRARY([zlib], [ZLIB], [zlib], [-lz], [zlib1g-dev], [#include <zlib.h>], [gzclose(0);])
LIONET_LIBRARY([xxhash], [XXHASH], [libxxhash], [-lxxhash], [libxxhash-dev],
  [#include <xxhash.h>], [return XXH3_64bits("", 0) == 0;])
LIONET_LIBRARY([libcsv], [LIBCSV], [], [-lcsv], [libcsv-dev], [#include <csv.h>], [csv_init(0, 0);])
LIONET_LIBRARY([libjpeg], [LIBJPEG], [libjpeg], [-ljpeg], [libjpeg-dev],
  [#include <stdio.h>
#include <jpeglib.h>], [jpeg_crop_scanline(nullptr, nullptr, nullptr);])
LIONET_LIBRARY([libpng], [LIBPNG], [libpng], [-lpng], [libpng-dev], [#include <png.h>],
  [png_access_version_number();])
LIONET_LIBRARY([libexif], [LIBEXIF], [libexif], [-lexif], [libexif-dev],
  [#include <libexif/exif-data.h>], [exif_data_new();])
LIONET_LIBRARY([libwebp], [LIBWEBP], [libwebpdemux], [-lwebpdemux -lwebp], [libwebp-dev],
  [#include <webp/demux.h>], [WebPGetDemuxVersion(); WebPGetDecoderVersion();])
LIONET_LIBRARY([libtiff], [LIBTIFF], [libtiff-4], [-ltiff], [libtiff-dev], [#include <tiffio.h>],
  [TIFFOpenOptionsAlloc();])
LIONET_LIBRARY([stb], [STB], [stb], [-lstb], [libstb-dev], [#include <stb/stb_image.h>],
  [stbi_failure_reason();])
LIONET_LIBRARY([libzip], [LIBZIP], [libzip], [-lzip], [libzip-dev], [#include <zip.h>],
  [zip_libzip_version();])
LIONET_LIBRARY([utf8proc], [UTF8PROC], [libutf8proc], [-lutf8proc], [libutf8proc-dev],
  [#include <utf8proc.h>], [utf8proc_version();])
LIONET_LIBRARY([pugixml], [PUGIXML], [pugixml], [-lpugixml], [libpugixml-dev],
  [#include <pugixml.hpp>], [pugi::xml_document().reset();])

LIONET_OPTIONAL_LIBRARY([dnnl], [DNNL], [dnnl], [-ldnnl], [libdnnl-dev],
  [#include <oneapi/dnnl/dnnl.h>],
  [static_assert(DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 206); dnnl_version();])
AS_IF([test "$have_dnnl" = yes], [AC_DEFINE([HAVE_DNNL], [1], [The CPU back end has oneDNN.])])
LIONET_OPTIONAL_LIBRARY([gtest], [GTEST], [gmock], [-lgmock -lgtest], [libgtest-dev libgmock-dev],
  [namespace testing { void InitGoogleMock(); }
   #include <gmock/internal/gmock-pp.h>], [testing::InitGoogleMock();])

AS_IF([test "$enable_opencl" = yes], [
  LIONET_LIBRARY([opencl], [OPENCL], [OpenCL], [-lOpenCL], [ocl-icd-opencl-dev],
    [#define CL_TARGET_OPENCL_VERSION 120
     #include <CL/cl.h>], [clGetPlatformIDs(0, 0, 0);])
  AC_DEFINE([HAVE_OPENCL], [1], [The OpenCL back end is built.])
  AC_DEFINE([CL_TARGET_OPENCL_VERSION], [120], [The OpenCL API that the back end is written for.])])
AS_IF([test "$enable_cuda" = yes], [LIONET_CUDA])
AS_IF([test "$enable_cudnn" = yes], [LIONET_CUDNN])
AS_IF([test "$enable_nccl" = yes], [LIONET_NCCL])
AS_IF([test "$enable_python" = yes], [LIONET_PYTHON])
LIONET_STOP_IF_MISSING

AM_CONDITIONAL([HAVE_CUDA], [test "$enable_cuda" = yes])
AM_CONDITIONAL([HAVE_CUDNN], [test "$enable_cudnn" = yes])
AM_CONDITIONAL([HAVE_NCCL], [test "$enable_nccl" = yes])
AM_CONDITIONAL([HAVE_OPENCL], [test "$enable_opencl" = yes])
AM_CONDITIONAL([HAVE_KERNELS], [test "$enable_cuda" = yes || test "$enable_opencl" = yes])
AM_CONDITIONAL([HAVE_DNNL], [test "$have_dnnl" = yes])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])
AM_CONDITIONAL([HAVE_PYTHON], [test "$enable_python" = yes])
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

LIONET_SUMMARY
AC_CONFIG_FILES([Makefile lionet.pc summary.txt:m4/summary.txt.in])
AC_OUTPUT
AS_IF([test -f summary.txt], [echo; cat summary.txt])
