nodist_liblionet_la_SOURCES += gen/comm/agent.pb.cc gen/comm/control.pb.cc gen/comm/messages.pb.cc

liblionet_la_SOURCES += \
  src/comm/agent_link.cc \
  src/comm/descriptor_socket.cc \
  src/comm/endpoint.cc \
  src/comm/keys.cc \
  src/comm/network.cc \
  src/comm/outbox.cc \
  src/comm/sockets.cc \
  src/comm/zmq_transport.cc

test_lionet_test_SOURCES += test/comm/links_test.cc
