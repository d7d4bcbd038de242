core_sources += files('alias.c', 'attribute_table.c', 'attribute_walk.c', 'collectives.c', 'custom_calls.c', 'graph.c', 'names.c',
  'ops.c', 'ragged.c', 'signature.c')
core_sources += files('sharding.c')
