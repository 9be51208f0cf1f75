nodist_liblionet_la_SOURCES += gen/metrics/tally.pb.cc

liblionet_la_SOURCES += \
  src/metrics/details.cc \
  src/metrics/direction.cc \
  src/metrics/scorecard.cc \
  src/metrics/tally.cc
