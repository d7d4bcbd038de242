compiler_sources += files('combine.c', 'exchange.c', 'lower.c', 'ragged.c', 'reduce.c', 'team.c')
