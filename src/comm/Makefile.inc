nodist_liblionet_la_SOURCES += gen/comm/messages.pb.cc

liblionet_la_SOURCES += \
  src/comm/mailbox.cc \
  src/comm/mailbox.h
