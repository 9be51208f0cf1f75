nodist_liblionet_la_SOURCES += gen/formats/caffe/caffe.pb.cc

liblionet_la_SOURCES += \
  src/formats/caffe/files.cc \
  src/formats/caffe/inputs.cc \
  src/formats/caffe/layers.cc \
  src/formats/caffe/losses.cc \
  src/formats/caffe/net.cc \
  src/formats/caffe/phase.cc \
  src/formats/caffe/solver.cc \
  src/formats/caffe/weights.cc \
  src/formats/convert.cc \
  src/formats/dot.cc \
  src/formats/export.cc \
  src/formats/fine_tuning.cc \
  src/formats/huggingface/adapter.cc \
  src/formats/huggingface/config.cc \
  src/formats/huggingface/encoder_config.cc \
  src/formats/huggingface/encoder_job.cc \
  src/formats/huggingface/export.cc \
  src/formats/huggingface/folder_writer.cc \
  src/formats/huggingface/image_processor.cc \
  src/formats/huggingface/import.cc \
  src/formats/huggingface/language_model_job.cc \
  src/formats/huggingface/settings.cc \
  src/formats/huggingface/text_settings.cc \
  src/formats/huggingface/timm_config.cc \
  src/formats/import.cc \
  src/formats/imported_job.cc \
  src/formats/job_text.cc \
  src/formats/onnx/draft.cc \
  src/formats/onnx/graph.cc \
  src/formats/onnx/head.cc \
  src/formats/onnx/import.cc \
  src/formats/onnx/ops.cc \
  src/formats/onnx/predicting_job.cc \
  src/formats/onnx/training_job.cc \
  src/formats/onnx/values.cc \
  src/formats/onnx/writer.cc

TESTS += test/formats/caffe_test.py test/formats/debug_test.py test/formats/dot_test.py \
  test/formats/encoders_test.py \
  test/formats/huggingface_test.py test/formats/onnx_import_test.py test/formats/onnx_test.py
