pkginclude_HEADERS += include/lionet/predict.h

liblionet_la_SOURCES += \
  src/predict/predict.cc \
  src/predict/predictor.cc \
  src/predict/question.cc \
  src/predict/question.h
