# Builds against an installed Lionet. If pkg-config does not find it, set
# PKG_CONFIG_PATH=<prefix>/lib/pkgconfig.
LIONET_CFLAGS := $(shell pkg-config --cflags lionet)
LIONET_LIBS := $(shell pkg-config --libs lionet)
LIONET_PROTOS := $(shell pkg-config --variable=includedir lionet)
CXXFLAGS ?= -O2 -Wall -Wextra

all: example.so train

example.so: swish.o lion.o settings.pb.o
	$(CXX) $(LDFLAGS) -shared -o $@ $^ $(LIONET_LIBS)

train: train.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(LIONET_LIBS)

swish.o lion.o: settings.pb.h

%.o: %.cc
	$(CXX) $(LIONET_CFLAGS) $(CXXFLAGS) -fPIC -c -o $@ $<

%.pb.cc %.pb.h: %.proto
	protoc -I. -I"$(LIONET_PROTOS)" --cpp_out=. $<

clean:
	rm -f example.so train *.o *.pb.cc *.pb.h

.PHONY: all clean
.SECONDARY:
