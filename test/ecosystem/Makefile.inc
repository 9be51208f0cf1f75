TESTS += \
  test/ecosystem/manual_test.py \
  test/ecosystem/pip_test.sh \
  test/ecosystem/python_test.py \
  test/ecosystem/tensorboard_test.py
