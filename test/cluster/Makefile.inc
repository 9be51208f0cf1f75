TESTS += test/cluster/launchers_test.py test/cluster/one_machine_test.py
