nodist_liblionet_la_SOURCES += gen/comm/control.pb.cc gen/comm/messages.pb.cc

liblionet_la_SOURCES += \
  src/comm/mailbox.cc \
  src/comm/outbox.cc \
  src/comm/mailbox.h \
  src/comm/outbox.h
