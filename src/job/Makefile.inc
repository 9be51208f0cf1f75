nodist_liblionet_la_SOURCES += \
  gen/lionet/input.pb.cc \
  gen/lionet/job.pb.cc \
  gen/lionet/layer.pb.cc \
  gen/lionet/layer_settings.pb.cc \
  gen/lionet/record.pb.cc \
  gen/lionet/singa.pb.cc \
  gen/lionet/site.pb.cc \
  gen/lionet/updater.pb.cc

liblionet_la_SOURCES += \
  src/job/columns.cc \
  src/job/findings.cc \
  src/job/job.cc \
  src/job/lora.cc \
  src/job/losses.cc \
  src/job/parse/block_syntax.cc \
  src/job/parse/blocks.cc \
  src/job/parse/connect.cc \
  src/job/parse/document.cc \
  src/job/parse/formula.cc \
  src/job/parse/includes.cc \
  src/job/parse/lexer.cc \
  src/job/parse/syntax_error.cc \
  src/job/parse/text_format.cc \
  src/job/phases.cc \
  src/job/ranges.cc \
  src/job/singa/upgrade.cc \
  src/job/site.cc \
  src/job/validate.cc

# The files of blocks that any job can include.
familydir = $(pkgdatadir)/families
dist_family_DATA = \
  families/bert.blocks \
  families/decoder.blocks \
  families/dinov2.blocks \
  families/distilbert.blocks \
  families/encoder.blocks \
  families/gemma3.blocks \
  families/gpt2.blocks \
  families/llama.blocks \
  families/mistral.blocks \
  families/qwen2.blocks \
  families/qwen3.blocks \
  families/resnet.blocks \
  families/roberta.blocks \
  families/timm_resnet.blocks \
  families/timm_vit.blocks \
  families/vit.blocks

BUILT_SOURCES += gen/family_folders.h
gen/family_folders.h: config.status
	$(AM_V_GEN)$(MKDIR_P) gen && { \
	  printf '#define LIONET_INSTALLED_FAMILIES R"(%s)"\n' "$(familydir)"; \
	  printf '#define LIONET_SOURCE_FAMILIES R"(%s)"\n' "$(srcdir)/families"; \
	} >$@

test_lionet_test_SOURCES += test/job/blocks_test.cc test/job/job_test.cc test/job/upgrade_test.cc
