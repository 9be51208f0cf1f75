pkginclude_HEADERS += include/lionet/predict.h

liblionet_la_SOURCES += \
  src/predict/generate.cc \
  src/predict/inference.cc \
  src/predict/masks.cc \
  src/predict/output_file.cc \
  src/predict/predict.cc \
  src/predict/predictor.cc \
  src/predict/question.cc \
  src/predict/resident_weights.cc \
  src/predict/text_model.cc \
  src/predict/trained_model.cc
