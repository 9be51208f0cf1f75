liblionet_la_SOURCES += \
  src/rules/augmenting.cc \
  src/rules/evaluation.cc \
  src/rules/input_files.cc \
  src/rules/layers.cc \
  src/rules/leaks.cc \
  src/rules/pairing.cc \
  src/rules/phase_net.cc \
  src/rules/reach.cc \
  src/rules/rules.cc \
  src/rules/targets.cc \
  src/rules/training.cc \
  src/rules/units.cc
