liblionet_kernels_la_SOURCES +=
