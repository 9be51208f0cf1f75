liblionet_opencl_la_SOURCES +=
