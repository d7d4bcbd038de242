core_sources += files('algebra.c', 'collectives.c', 'control.c', 'custom_call.c', 'decompositions.c', 'elementwise.c', 'indexing.c', 'infer.c', 'movement.c',
  'reduction.c', 'rules.c', 'verify.c')
