bin_PROGRAMS = lionet
lionet_SOURCES += \
  src/cli/bench.cc \
  src/cli/bench_blas.cc \
  src/cli/check.cc \
  src/cli/check_memory.cc \
  src/cli/convert.cc \
  src/cli/devices.cc \
  src/cli/export.cc \
  src/cli/generate.cc \
  src/cli/import.cc \
  src/cli/job_options.cc \
  src/cli/jobs.cc \
  src/cli/join.cc \
  src/cli/main.cc \
  src/cli/manual.cc \
  src/cli/options.cc \
  src/cli/predict.cc \
  src/cli/process.cc \
  src/cli/report.cc \
  src/cli/selftest.cc \
  src/cli/selftest_child.cc \
  src/cli/stop.cc \
  src/cli/test.cc \
  src/cli/tokenize.cc \
  src/cli/train.cc

test_lionet_test_SOURCES += src/cli/bench_blas.cc test/cli/bench_blas_test.cc
TESTS += test/cli/selftest_test.sh test/manual/commands_test.py test/manual/references_test.py
