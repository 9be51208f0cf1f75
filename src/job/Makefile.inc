nodist_liblionet_la_SOURCES += \
  gen/lionet/input.pb.cc \
  gen/lionet/job.pb.cc \
  gen/lionet/layer.pb.cc \
  gen/lionet/layer_settings.pb.cc \
  gen/lionet/record.pb.cc \
  gen/lionet/site.pb.cc \
  gen/lionet/updater.pb.cc

liblionet_la_SOURCES += \
  src/job/block_syntax.cc \
  src/job/blocks.cc \
  src/job/connect.cc \
  src/job/document.cc \
  src/job/findings.cc \
  src/job/formula.cc \
  src/job/job.cc \
  src/job/lexer.cc \
  src/job/phases.cc \
  src/job/ranges.cc \
  src/job/site.cc \
  src/job/syntax_error.cc \
  src/job/text_format.cc \
  src/job/validate.cc \
  src/job/block_syntax.h \
  src/job/blocks.h \
  src/job/connect.h \
  src/job/document.h \
  src/job/excerpt.h \
  src/job/findings.h \
  src/job/formula.h \
  src/job/job.h \
  src/job/lexer.h \
  src/job/limits.h \
  src/job/phases.h \
  src/job/ranges.h \
  src/job/site.h \
  src/job/syntax_error.h \
  src/job/text_format.h \
  src/job/validate.h

test_lionet_test_SOURCES += test/job/blocks_test.cc test/job/job_test.cc
