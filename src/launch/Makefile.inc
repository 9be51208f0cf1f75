liblionet_la_SOURCES += \
  src/launch/agent.cc \
  src/launch/agents.cc \
  src/launch/children.cc \
  src/launch/console.cc \
  src/launch/host_file.cc \
  src/launch/hosts.cc \
  src/launch/job_list.cc \
  src/launch/launchers.cc \
  src/launch/local_processes.cc \
  src/launch/print_queue.cc \
  src/launch/slurm.cc \
  src/launch/stop_signals.cc \
  src/launch/agent.h \
  src/launch/agents.h \
  src/launch/children.h \
  src/launch/console.h \
  src/launch/host_file.h \
  src/launch/hosts.h \
  src/launch/job_list.h \
  src/launch/launchers.h \
  src/launch/local_processes.h \
  src/launch/print_queue.h \
  src/launch/slurm.h \
  src/launch/stop_signals.h

test_lionet_test_SOURCES += test/launch/launch_test.cc test/launch/print_queue_test.cc \
  test/launch/slurm_test.cc
