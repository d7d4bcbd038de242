compiler_sources += files('chains.c', 'complex.c', 'elementwise.c', 'fusion.c', 'index_maps.c', 'packed.c',
  'reduce_precision.c', 'reductions.c', 'representation.c', 'scatter.c', 'sort.c', 'stages.c')
