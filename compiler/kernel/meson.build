compiler_sources += files('analysis.c', 'cost.c', 'index.c', 'key.c', 'legalize.c', 'loops.c', 'matvec.c', 'merge.c',
  'narrow_float.c', 'node.c', 'print.c', 'rewriter.c', 'stage.c', 'tensor_cores.c', 'traffic.c', 'value.c', 'verify.c')
