core_sources += files('arithmetic.c', 'batch_norm.c', 'callee.c', 'collectives.c', 'contraction.c', 'element.c', 'evaluator.c',
  'execute.c', 'fft.c', 'indexing.c', 'linear_algebra.c', 'movement.c', 'random.c', 'ranks.c', 'reduction.c', 'scan.c', 'sort.c',
  'temp_bytes.c', 'transcendental.c', 'tridiagonal.c', 'unitary.c', 'value.c', 'view.c')
