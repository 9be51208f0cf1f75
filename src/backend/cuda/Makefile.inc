liblionet_cuda_la_SOURCES +=
