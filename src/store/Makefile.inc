liblionet_la_SOURCES += \
  src/store/checkpoint.cc \
  src/store/checkpoint_folder.cc \
  src/store/event_file.cc \
  src/store/file.cc \
  src/store/foreign_weights.cc \
  src/store/frozen_files.cc \
  src/store/model_folder.cc \
  src/store/onnx_file.cc \
  src/store/onnx_torch.cc \
  src/store/onnx_wire.cc \
  src/store/safetensors.cc \
  src/store/tensor_source.cc \
  src/store/workspace_recovery.cc \
  src/store/workspace.cc
nodist_liblionet_la_SOURCES += gen/store/event.pb.cc

test_lionet_test_SOURCES += test/store/checkpoint_test.cc test/store/workspace_test.cc
