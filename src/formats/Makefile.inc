nodist_liblionet_la_SOURCES += gen/formats/caffe.pb.cc gen/formats/onnx.pb.cc

liblionet_la_SOURCES += \
  src/formats/caffe_files.cc \
  src/formats/caffe_files.h \
  src/formats/caffe_inputs.cc \
  src/formats/caffe_layers.cc \
  src/formats/caffe_losses.cc \
  src/formats/caffe_net.cc \
  src/formats/caffe_net.h \
  src/formats/caffe_phase.cc \
  src/formats/caffe_phase.h \
  src/formats/caffe_solver.cc \
  src/formats/caffe_weights.cc \
  src/formats/caffe_weights.h \
  src/formats/convert.cc \
  src/formats/convert.h \
  src/formats/dot.cc \
  src/formats/dot.h \
  src/formats/export.cc \
  src/formats/export.h \
  src/formats/import.cc \
  src/formats/import.h \
  src/formats/job_text.cc \
  src/formats/job_text.h \
  src/formats/onnx_graph.cc \
  src/formats/onnx_graph.h \
  src/formats/onnx_ops.cc \
  src/formats/onnx_values.cc \
  src/formats/onnx_values.h \
  src/formats/onnx_writer.cc \
  src/formats/onnx_writer.h

TESTS += test/formats/caffe_test.py test/formats/debug_test.py test/formats/dot_test.py \
  test/formats/onnx_test.py
