compiler_sources += files('axes.c', 'compared.c', 'emit.c', 'match.c', 'rewrite.c', 'trip_count.c')
