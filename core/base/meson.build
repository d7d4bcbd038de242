core_sources += files('arena.c', 'map.c', 'message.c', 'nibbles.c', 'plain_text.c', 'shape.c', 'status.c', 'types.c')
core_sources += files('columns.c', 'element_text.c', 'literal.c', 'literal_compare.c', 'literal_print.c', 'npy.c',
  'strided.c')
core_sources += files('digamma.c')
