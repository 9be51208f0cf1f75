# One flat Makefile, for GNU make. This file declares the targets; each folder's Makefile.inc adds
# its sources and tests to them.

ACLOCAL_AMFLAGS = -I m4

# gen/ holds all generated code.
AM_CPPFLAGS = $(USE_PRECOMPILED) -include config.h -I. -I$(srcdir)/include -I$(srcdir)/src -isystem gen \
  $(PROTOBUF_CFLAGS) $(ZEROMQ_CFLAGS) $(CPPZMQ_CFLAGS) $(GLOG_CFLAGS) $(OPENBLAS_CFLAGS) \
  $(DNNL_CFLAGS) $(HIGHWAY_CFLAGS) $(CLI11_CFLAGS) $(FMT_CFLAGS) $(JSON_CFLAGS) $(ZLIB_CFLAGS) \
  $(XXHASH_CFLAGS) $(LIBCSV_CFLAGS) $(LIBJPEG_CFLAGS) $(LIBPNG_CFLAGS) $(LIBEXIF_CFLAGS) \
  $(LIBWEBP_CFLAGS) $(LIBTIFF_CFLAGS) $(STB_CFLAGS) $(LIBZIP_CFLAGS) $(UTF8PROC_CFLAGS) \
  $(PUGIXML_CFLAGS)
AM_CXXFLAGS = $(LIONET_CXXFLAGS)
COMMON_LIBS = $(PROTOBUF_LIBS) $(ZEROMQ_LIBS) $(GLOG_LIBS) $(FMT_LIBS) $(ZLIB_LIBS) $(XXHASH_LIBS)

BUILT_SOURCES = $(PROTO_H)
# A folder named here is packed whole, so it must be one where the build writes nothing.
EXTRA_DIST = .ci .clang-format .clang-tidy autogen.sh CHANGELOG.md conf docs pyproject.toml \
  examples/README.md $(PROTO_FILES) \
  $(wildcard $(addprefix $(srcdir)/tool/,*.* bench/*.* check/*.*))
# The fragments list only the files that are compiled.
EXTRA_DIST += $(wildcard $(addprefix $(srcdir)/src/,*/*.h */*/*.h))
dist_noinst_DATA =
noinst_LTLIBRARIES =
pkginclude_HEADERS =
TESTS =

# The library is shared only: layers, updaters and readers register themselves from static objects,
# which the linker would drop from an archive.
lib_LTLIBRARIES = liblionet.la
liblionet_la_SOURCES =
nodist_liblionet_la_SOURCES =
liblionet_la_LIBADD = $(COMMON_LIBS) $(OPENBLAS_LIBS) $(DNNL_LIBS) $(HIGHWAY_LIBS) $(LIBCSV_LIBS) \
  $(LIBJPEG_LIBS) $(LIBPNG_LIBS) $(LIBEXIF_LIBS) $(LIBWEBP_LIBS) $(LIBTIFF_LIBS) $(STB_LIBS) \
  $(LIBZIP_LIBS)
liblionet_la_LDFLAGS = -version-info 0:0:0 $(NO_UNDEFINED)

# Libtool sets no run path for a folder of ld.so.conf, such as /usr/local/lib, and so needs ldconfig.
# $ORIGIN lets other hosts start a build tree's program without libtool's wrapper.
lionet_SOURCES =
lionet_LDADD = liblionet.la $(COMMON_LIBS)
lionet_LDFLAGS = -Wl,-rpath,'$$ORIGIN' -Wl,-rpath,'$$ORIGIN/$(LIBDIR_FROM_BINDIR)' \
  -Wl,-rpath,$(libdir)
# With this, an installation that is moved as a whole still finds its parts.
LIBDIR_FROM_BINDIR = $(shell realpath -ms --relative-to="$(bindir)" "$(libdir)")

# The back-end modules are loaded at run time from the library's own folder. They name it
# behind libtool's back, which would link them again on installing and trip over spaces in paths.
MODULE_LIBS = liblionet-kernels.la $(COMMON_LIBS)
MODULE_LDFLAGS = -avoid-version $(NO_UNDEFINED) -Wl,.libs/liblionet.so

test_lionet_test_SOURCES =
test_lionet_test_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/test $(GTEST_CFLAGS) $(OPENCL_CFLAGS) \
  $(CUDA_CFLAGS)
test_lionet_test_LDADD = liblionet.la $(COMMON_LIBS) $(GTEST_LIBS)
# Libtool's own run path breaks where the folder's name has a space.
test_lionet_test_LDFLAGS = -no-install -Wl,-rpath,'$$ORIGIN/../.libs'

include test/Makefile.inc
include src/base/Makefile.inc
include src/graph/Makefile.inc
include src/runtime/Makefile.inc
include src/backend/cpu/Makefile.inc

if HAVE_KERNELS
noinst_LTLIBRARIES += liblionet-kernels.la
liblionet_kernels_la_SOURCES =
nodist_liblionet_kernels_la_SOURCES =
include src/backend/kernels/Makefile.inc
endif

if HAVE_CUDA
lib_LTLIBRARIES += liblionet-cuda.la
liblionet_cuda_la_SOURCES =
liblionet_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDNN_CFLAGS) $(NCCL_CFLAGS) $(CUDA_CFLAGS)
liblionet_cuda_la_LIBADD = $(MODULE_LIBS) $(CUDNN_LIBS) $(NCCL_LIBS) $(CUDA_LIBS)
liblionet_cuda_la_LDFLAGS = $(MODULE_LDFLAGS)
EXTRA_liblionet_cuda_la_DEPENDENCIES = liblionet.la
include src/backend/cuda/Makefile.inc
endif

if HAVE_OPENCL
lib_LTLIBRARIES += liblionet-opencl.la
liblionet_opencl_la_SOURCES =
liblionet_opencl_la_CPPFLAGS = $(AM_CPPFLAGS) $(OPENCL_CFLAGS)
liblionet_opencl_la_LIBADD = $(MODULE_LIBS) $(OPENCL_LIBS)
liblionet_opencl_la_LDFLAGS = $(MODULE_LDFLAGS)
EXTRA_liblionet_opencl_la_DEPENDENCIES = liblionet.la
include src/backend/opencl/Makefile.inc
endif

include src/job/Makefile.inc
include src/net/Makefile.inc
include src/data/Makefile.inc
include src/metrics/Makefile.inc
include src/store/Makefile.inc
include src/comm/Makefile.inc
include src/train/Makefile.inc
include src/rules/Makefile.inc
include src/launch/Makefile.inc
include src/driver/Makefile.inc
include src/predict/Makefile.inc
include src/formats/Makefile.inc
include src/report/Makefile.inc
include src/cli/Makefile.inc
include examples/Makefile.inc
include test/e2e/Makefile.inc
include test/cluster/Makefile.inc
include test/ecosystem/Makefile.inc
include tool/python/Makefile.inc

# A fragment adds a .proto file by naming its generated source:
#   nodist_liblionet_la_SOURCES += gen/lionet/x.pb.cc   src/job/proto/x.proto, public as "lionet/x.pb.h"
#   nodist_liblionet_la_SOURCES += gen/comm/x.pb.cc     src/comm/x.proto, internal as "comm/x.pb.h"
PROTO_H = $(patsubst %.cc,%.h,$(filter %.pb.cc,$(nodist_liblionet_la_SOURCES)))
PUBLIC_PROTO_H = $(filter gen/lionet/%,$(PROTO_H))
PUBLIC_PROTO_FILES = $(PUBLIC_PROTO_H:gen/lionet/%.pb.h=src/job/proto/%.proto)
PROTO_FILES = $(PUBLIC_PROTO_FILES) \
  $(patsubst gen/%.pb.h,src/%.proto,$(filter-out $(PUBLIC_PROTO_H),$(PROTO_H)))
nodist_pkginclude_HEADERS = $(PUBLIC_PROTO_H) $(PUBLIC_PROTO_FILES)
RUN_PROTOC = $(MKDIR_P) gen && $(PROTOC) -Ilionet=$(srcdir)/src/job/proto -I$(srcdir)/src --cpp_out=gen

gen/lionet/%.pb.cc gen/lionet/%.pb.h: src/job/proto/%.proto
	$(AM_V_GEN)$(RUN_PROTOC) lionet/$*.proto

gen/%.pb.cc gen/%.pb.h: src/%.proto
	$(AM_V_GEN)$(RUN_PROTOC) $*.proto

# What configure learnt, for src/base/build_info.cc and test/support.
BUILT_SOURCES += gen/build_facts.h
gen/build_facts.h: summary.txt config.status Makefile.am
	$(AM_V_GEN)$(MKDIR_P) gen && { \
	  printf '#define LIONET_SUMMARY "%s"\n' "$$($(SED) 's/["\]/\\&/g; s/$$/\\n/' summary.txt | tr -d '\n')"; \
	  printf '#define LIONET_SITE_CONFIG R"(%s)"\n' "$(SITE_CONFIG)"; \
	  printf '#define LIONET_PROGRAM R"(%s)"\n' "$(bindir)/lionet"; \
	  printf '#define LIONET_LIBDIR R"(%s)"\n' "$(libdir)"; \
	  printf '#define LIONET_SOURCE_DIR R"(%s)"\n' "$$(cd $(srcdir) && pwd)"; \
	} >$@

# Automake makes BUILT_SOURCES first only for `all`, `check` and `install`.
ALL_OBJECTS = $(liblionet_la_OBJECTS) $(lionet_OBJECTS) $(test_lionet_test_OBJECTS)
$(ALL_OBJECTS): | generated
.PHONY: generated
generated: config.h $(BUILT_SOURCES)

# Precompiled headers halve the time of a build. One serves only objects with its own flags, so the
# programs' are made position-independent too.
GRAPH_OBJECTS = $(filter src/graph/% src/runtime/% src/backend/%,$(ALL_OBJECTS))
# The float64 references need optimising, and the other tests do not.
TEST_OBJECTS = $(filter-out %op_reference.o %op_check.o,$(test_lionet_test_OBJECTS))
JOB_OBJECTS = $(filter-out gen/% src/base/% $(GRAPH_OBJECTS) $(TEST_OBJECTS),$(ALL_OBJECTS))
$(GRAPH_OBJECTS): private USE_PRECOMPILED = -include gen/precompiled/graph.h -fPIC -DPIC
$(GRAPH_OBJECTS): gen/precompiled/graph.h.gch
$(JOB_OBJECTS): private USE_PRECOMPILED = -include gen/precompiled/job.h -fPIC -DPIC
$(JOB_OBJECTS): gen/precompiled/job.h.gch
$(TEST_OBJECTS): private USE_PRECOMPILED = -include gen/precompiled/test.h -fPIC -DPIC
$(TEST_OBJECTS): gen/precompiled/test.h.gch
gen/precompiled/test.h.gch: private AM_CPPFLAGS += $(GTEST_CFLAGS)
# GCC knows a header in it by all its bytes, comments too, so ccache must not go by its tokens alone.
gen/precompiled/%.h.gch: src/precompiled/%.h | generated
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cp -f $< $(@D) && \
	  CCACHE_DEPEND=1 $(CXXCOMPILE) -fPIC -DPIC -MD -MP -MF $@.d -x c++-header -c $(basename $@) -o $@
-include $(wildcard gen/precompiled/*.d)

# Code that runs once a job, and not once a step, is optimised less, and so compiles sooner.
COLD_FOLDERS = gen/lionet gen/formats gen/net src/job src/net/onnx src/rules src/launch src/formats \
  src/report src/cli
$(filter $(COLD_FOLDERS:=/%),$(ALL_OBJECTS)): private AM_CXXFLAGS += $(LIONET_COLD_CXXFLAGS)
$(TEST_OBJECTS) gen/precompiled/test.h.gch: private AM_CXXFLAGS += -O0

clean-local:
	rm -rf gen

# The program describes itself, so a build for another machine has neither of these.
if !CROSS_COMPILING
nodist_man1_MANS = gen/lionet.1
completiondir = $(datadir)/bash-completion/completions
nodist_completion_DATA = gen/completions/lionet
endif

gen/lionet.1: lionet$(EXEEXT)
	$(AM_V_GEN)./lionet manual man >$@.new && mv $@.new $@

gen/completions/lionet: lionet$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && ./lionet manual bash >$@.new && mv $@.new $@

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = lionet.pc

# An administrator's edits survive both installing and uninstalling.
SITE_CONFIG = $(sysconfdir)/lionet/lionet.conf
SITE_FILES = lionet.conf hostfile profile train.sbatch
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(sysconfdir)/lionet"
	for file in $(SITE_FILES); do \
	  test -e "$(DESTDIR)$(sysconfdir)/lionet/$$file" || \
	    $(INSTALL_DATA) $(srcdir)/conf/$$file "$(DESTDIR)$(sysconfdir)/lionet" || exit; \
	done

uninstall-local:
	for file in $(SITE_FILES); do \
	  if cmp -s $(srcdir)/conf/$$file "$(DESTDIR)$(sysconfdir)/lionet/$$file"; then \
	    rm "$(DESTDIR)$(sysconfdir)/lionet/$$file"; \
	  fi; \
	done

# Automake leaves all folders behind. These are Lionet's alone.
OWN_FOLDERS = $(foreach dir,pkgincludedir pkgdatadir $(if $(pypackagedir),pypackagedir pytorchdir), \
  "$(DESTDIR)$($(dir))") "$(DESTDIR)$(sysconfdir)/lionet"
uninstall-hook:
	for folder in $(OWN_FOLDERS); do \
	  test ! -d "$$folder" || \
	    find "$$folder" -depth \( -path '*/__pycache__/*.pyc' -o -type d -empty \) -delete || exit; \
	done
