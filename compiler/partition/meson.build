compiler_sources += files('choose.c', 'emit.c', 'exchange.c', 'factors.c', 'feeds.c', 'flatten.c', 'grid.c', 'halo.c',
  'indexing.c', 'manual.c', 'ops.c', 'partition.c', 'propagate.c', 'reshard.c', 'step.c', 'values.c')
