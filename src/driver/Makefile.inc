pkginclude_HEADERS += include/lionet/run.h

liblionet_la_SOURCES += \
  src/driver/children.cc \
  src/driver/cluster.cc \
  src/driver/console.cc \
  src/driver/job_state.cc \
  src/driver/origin.cc \
  src/driver/output_files.cc \
  src/driver/plan.cc \
  src/driver/reports.cc \
  src/driver/run.cc \
  src/driver/stop_signals.cc \
  src/driver/children.h \
  src/driver/cluster.h \
  src/driver/console.h \
  src/driver/job_state.h \
  src/driver/origin.h \
  src/driver/output_files.h \
  src/driver/plan.h \
  src/driver/reports.h \
  src/driver/stop_signals.h
