nodist_liblionet_la_SOURCES += \
  gen/lionet/job.pb.cc \
  gen/lionet/layer.pb.cc \
  gen/lionet/layer_settings.pb.cc \
  gen/lionet/record.pb.cc \
  gen/lionet/site.pb.cc \
  gen/lionet/updater.pb.cc
