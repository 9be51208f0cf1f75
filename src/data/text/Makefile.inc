liblionet_la_SOURCES += \
  src/data/text/data_files.cc \
  src/data/text/documents.cc \
  src/data/text/next_token.cc \
  src/data/text/packing.cc \
  src/data/text/text.cc \
  src/data/text/text_column.cc \
  src/data/text/text_stream.cc \
  src/data/text/token_cache.cc \
  src/data/text/token_file.cc \
  src/data/text/token_width.cc \
  src/data/text/tokenizer.cc \
  src/data/text/windows.cc
liblionet_la_LIBADD += $(UTF8PROC_LIBS)

# Each module of the tokenizer's program becomes a raw string in the library.
TOKENIZER_MODULES = src/data/text/chat.py src/data/text/documents.py
EXTRA_DIST += $(TOKENIZER_MODULES)
nodist_liblionet_la_SOURCES += gen/tokenizer_modules.cc
gen/tokenizer_modules.cc: $(TOKENIZER_MODULES)
	$(AM_V_GEN)$(MKDIR_P) gen && { \
	  echo '#include "data/text/tokenizer.h"' && \
	  printf 'const std::string_view lionet::kChatModule = R"py(' && cat $(word 1,$^) && \
	  printf ')py";\nconst std::string_view lionet::kDocumentsModule = R"py(' && cat $(word 2,$^) && \
	  echo ')py";'; \
	} >$@.tmp && mv $@.tmp $@

test_lionet_test_SOURCES += test/data/text_test.cc
