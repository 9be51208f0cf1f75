dist_noinst_DATA += test/e2e/harness.py
TESTS += \
  test/e2e/bad_input_test.py \
  test/e2e/convert_test.py \
  test/e2e/families_test.py \
  test/e2e/golden_test.py \
  test/e2e/outputs_test.py \
  test/e2e/processes_test.py \
  test/e2e/topologies_test.py \
  test/e2e/training_test.py
