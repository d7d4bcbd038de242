core_sources += files('stretches.c')
