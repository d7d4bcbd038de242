compiler_sources += files('arithmetic.c', 'builder.c', 'folded.c', 'memory.c', 'module.c', 'unit.c', 'values.c', 'walk.c')
