liblionet_opencl_la_SOURCES += \
  src/backend/opencl/api.cc \
  src/backend/opencl/api.h \
  src/backend/opencl/backend.cc \
  src/backend/opencl/compiler.cc \
  src/backend/opencl/compiler.h \
  src/backend/opencl/device.cc \
  src/backend/opencl/device.h \
  src/backend/opencl/uploader.cc \
  src/backend/opencl/uploader.h
