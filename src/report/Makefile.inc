liblionet_la_SOURCES += \
  src/report/chart.cc \
  src/report/classes.cc \
  src/report/curves.cc \
  src/report/html.cc \
  src/report/numbers.cc \
  src/report/picture.cc \
  src/report/provenance.cc \
  src/report/records.cc \
  src/report/report.cc \
  src/report/subject.cc \
  src/report/summary.cc \
  src/report/targets.cc \
  src/report/worst.cc
liblionet_la_LIBADD += $(PUGIXML_LIBS)

# The style sheet becomes a raw string in the library.
EXTRA_DIST += src/report/page.css
nodist_liblionet_la_SOURCES += gen/report_style.cc
gen/report_style.cc: src/report/page.css
	$(AM_V_GEN)$(MKDIR_P) gen && { \
	  echo '#include "report/html.h"' && \
	  printf 'const std::string_view lionet::report::kStyleSheet = R"css(' && cat $< && \
	  echo ')css";'; \
	} >$@.tmp && mv $@.tmp $@

TESTS += test/e2e/report_test.py
