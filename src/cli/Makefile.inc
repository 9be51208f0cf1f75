EXTRA_PROGRAMS = lionet
lionet_SOURCES +=
