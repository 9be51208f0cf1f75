TESTS += \
  test/cluster/launchers_test.py \
  test/cluster/limits_test.py \
  test/cluster/one_machine_test.py \
  test/cluster/slurm_test.py
