pkginclude_HEADERS += include/lionet/run.h

liblionet_la_SOURCES += \
  src/driver/checkpointer.cc \
  src/driver/children.cc \
  src/driver/cluster.cc \
  src/driver/cluster_watch.cc \
  src/driver/console.cc \
  src/driver/job_state.cc \
  src/driver/load_job.cc \
  src/driver/origin.cc \
  src/driver/output_files.cc \
  src/driver/plan.cc \
  src/driver/reports.cc \
  src/driver/run.cc \
  src/driver/supervisor.cc \
  src/driver/stop_signals.cc \
  src/driver/checkpointer.h \
  src/driver/children.h \
  src/driver/cluster.h \
  src/driver/console.h \
  src/driver/job_state.h \
  src/driver/load_job.h \
  src/driver/origin.h \
  src/driver/output_files.h \
  src/driver/plan.h \
  src/driver/reports.h \
  src/driver/restarts.h \
  src/driver/supervisor.h \
  src/driver/stop_signals.h

# Launching.
liblionet_la_SOURCES += \
  src/driver/agent.cc \
  src/driver/agents.cc \
  src/driver/crew.cc \
  src/driver/host_file.cc \
  src/driver/hosts.cc \
  src/driver/job_list.cc \
  src/driver/launchers.cc \
  src/driver/agent.h \
  src/driver/agents.h \
  src/driver/crew.h \
  src/driver/host_file.h \
  src/driver/hosts.h \
  src/driver/job_list.h \
  src/driver/launchers.h
test_lionet_test_SOURCES += test/driver/launch_test.cc
