# The package `lionet`, and beside it `_lionet`, which binds the library, and `lionet_torch`, which
# exports PyTorch's modules.
EXTRA_DIST += tool/python/_lionet.pyi tool/python/lionet_build.py
if HAVE_PYTHON
pymoduledir = $(PYTHON_DIR)
pymodule_LTLIBRARIES = _lionet.la
_lionet_la_SOURCES = tool/python/binding.cc
_lionet_la_CXXFLAGS = $(AM_CXXFLAGS) $(PYBIND11_CFLAGS) -fvisibility=hidden
_lionet_la_LIBADD = $(PROTOBUF_LIBS)
# It finds the library in the build folder, and in an installation that is moved as a whole.
_lionet_la_LDFLAGS = -module -avoid-version -Wl,.libs/liblionet.so -Wl,-rpath,'$$ORIGIN' \
  -Wl,-rpath,'$$ORIGIN/$(LIBDIR_FROM_PYTHON_DIR)'
LIBDIR_FROM_PYTHON_DIR = $(shell realpath -ms --relative-to="$(pymoduledir)" "$(libdir)")
EXTRA__lionet_la_DEPENDENCIES = liblionet.la
$(_lionet_la_OBJECTS): | generated

pypackagedir = $(PYTHON_DIR)/lionet
dist_pypackage_DATA = \
  tool/python/lionet/__init__.py \
  tool/python/lionet/__main__.py \
  tool/python/lionet/data.py \
  tool/python/lionet/errors.py \
  tool/python/lionet/job.py \
  tool/python/lionet/predictor.py \
  tool/python/lionet/py.typed \
  tool/python/lionet/torch_job.py

pytorchdir = $(PYTHON_DIR)/lionet_torch
dist_pytorch_DATA = \
  tool/python/lionet_torch/__init__.py \
  tool/python/lionet_torch/errors.py \
  tool/python/lionet_torch/gradients.py \
  tool/python/lionet_torch/graph.py \
  tool/python/lionet_torch/job_folder.py \
  tool/python/lionet_torch/loss.py \
  tool/python/lionet_torch/net.py \
  tool/python/lionet_torch/outputs.py \
  tool/python/lionet_torch/py.typed \
  tool/python/lionet_torch/tracing.py \
  tool/python/lionet_torch/training_ops.py
endif
