liblionet_la_SOURCES +=
