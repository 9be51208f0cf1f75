liblionet_la_SOURCES += \
  src/store/checkpoint.cc src/store/checkpoint.h \
  src/store/event_file.cc src/store/event_file.h \
  src/store/file.cc src/store/file.h \
  src/store/foreign_weights.cc src/store/foreign_weights.h \
  src/store/safetensors.cc src/store/safetensors.h \
  src/store/tensor_source.cc src/store/tensor_source.h \
  src/store/workspace_recovery.cc \
  src/store/workspace.cc src/store/workspace.h
nodist_liblionet_la_SOURCES += gen/store/event.pb.cc

test_lionet_test_SOURCES += test/store/checkpoint_test.cc test/store/workspace_test.cc
