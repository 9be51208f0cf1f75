pkginclude_HEADERS += include/lionet/parameters.h include/lionet/run.h

liblionet_la_SOURCES += \
  src/driver/best_checkpoint.cc \
  src/driver/checkpointer.cc \
  src/driver/cluster.cc \
  src/driver/cluster_watch.cc \
  src/driver/dashboard.cc \
  src/driver/early_stopping.cc \
  src/driver/evaluation.cc \
  src/driver/initial_state.cc \
  src/driver/job_state.cc \
  src/driver/launch_options.cc \
  src/driver/load_job.cc \
  src/driver/metrics_callback.cc \
  src/driver/onnx_graphs.cc \
  src/driver/output_files.cc \
  src/driver/parameters.cc \
  src/driver/precision.cc \
  src/driver/reports.cc \
  src/driver/resume.cc \
  src/driver/run.cc \
  src/driver/saved.cc \
  src/driver/supervisor.cc \
  src/driver/supervisor_closing.cc \
  src/driver/supervisor_ending.cc \
  src/driver/test_input.cc \
  src/driver/trained_job.cc \
  src/driver/weights.cc \
  src/driver/workspace_setup.cc

test_lionet_test_SOURCES += test/driver/metrics_callback_test.cc
