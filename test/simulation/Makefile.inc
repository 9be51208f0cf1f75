test_lionet_test_SOURCES += \
  test/simulation/fibers.cc \
  test/simulation/network.cc \
  test/simulation/simulation.cc \
  test/simulation/simulation_test.cc \
  test/simulation/dice.h \
  test/simulation/fibers.h \
  test/simulation/network.h \
  test/simulation/simulation.h
