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
  src/launch/stop_signals.cc

test_lionet_test_SOURCES += test/launch/launch_test.cc test/launch/print_queue_test.cc \
  test/launch/slurm_test.cc
