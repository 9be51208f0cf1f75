TESTS += \
  test/ecosystem/augment_test.py \
  test/ecosystem/configure_test.sh \
  test/ecosystem/dist_test.sh \
  test/ecosystem/install_test.sh \
  test/ecosystem/losses_test.py \
  test/ecosystem/manual_test.py \
  test/ecosystem/python_test.py \
  test/ecosystem/tensorboard_test.py \
  test/ecosystem/torch_test.py \
  test/ecosystem/torch_updaters_test.py
