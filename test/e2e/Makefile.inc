EXTRA_DIST += test/e2e/format1 test/e2e/golden test/e2e/plugin_parts.cc
TESTS += \
  test/e2e/bad_input_test.py \
  test/e2e/checkpoints_test.py \
  test/e2e/convert_test.py \
  test/e2e/divergence_test.py \
  test/e2e/documents_test.py \
  test/e2e/drill_test.py \
  test/e2e/elastic_test.py \
  test/e2e/examples_test.py \
  test/e2e/families_test.py \
  test/e2e/golden_test.py \
  test/e2e/held_out_test.py \
  test/e2e/images_test.py \
  test/e2e/include_test.py \
  test/e2e/job_limits_test.py \
  test/e2e/lost_work_test.py \
  test/e2e/memory_settings_test.py \
  test/e2e/memory_test.py \
  test/e2e/opencl_jobs_test.py \
  test/e2e/outputs_test.py \
  test/e2e/own_data_test.py \
  test/e2e/plugin_test.py \
  test/e2e/predict_test.py \
  test/e2e/processes_test.py \
  test/e2e/recovery_test.py \
  test/e2e/resources_test.py \
  test/e2e/resume_test.py \
  test/e2e/rules_test.py \
  test/e2e/sequences_test.py \
  test/e2e/sharding_test.py \
  test/e2e/singa_jobs_test.py \
  test/e2e/tables_test.py \
  test/e2e/todays_nets_test.py \
  test/e2e/topologies_test.py \
  test/e2e/trained_model_test.py \
  test/e2e/training_test.py \
  test/e2e/updaters_test.py
