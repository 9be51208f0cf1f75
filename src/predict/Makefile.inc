pkginclude_HEADERS += include/lionet/predict.h

liblionet_la_SOURCES += \
  src/predict/generate.cc \
  src/predict/generate.h \
  src/predict/output_file.cc \
  src/predict/output_file.h \
  src/predict/predict.cc \
  src/predict/predictor.cc \
  src/predict/question.cc \
  src/predict/question.h \
  src/predict/trained_model.cc \
  src/predict/trained_model.h \
  src/predict/units.cc \
  src/predict/units.h
