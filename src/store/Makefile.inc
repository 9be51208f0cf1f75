liblionet_la_SOURCES += \
  src/store/checkpoint.cc src/store/checkpoint.h \
  src/store/file.cc src/store/file.h \
  src/store/safetensors.cc src/store/safetensors.h \
  src/store/workspace.cc src/store/workspace.h

test_lionet_test_SOURCES += test/store/checkpoint_test.cc test/store/workspace_test.cc
