compiler_sources += files('argmax.c', 'barriers.c', 'bitcast.c', 'canonicalize.c', 'convolution_layouts.c', 'cse.c',
  'dce.c', 'features_last.c', 'fold.c', 'fold_by_loop.c', 'inline.c', 'loops.c', 'network_layouts.c',
  'order.c', 'pad_convolutions.c',
  'passes.c', 'product_layouts.c', 'real_products.c', 'recompute.c', 'regather.c',
  'scalarize.c', 'scan.c', 'short_rows.c', 'simplify.c',
  'simplify_elementwise.c', 'simplify_movement.c', 'sparse_adds.c', 'split_phases.c', 'split_scatters.c', 'stored.c', 'turn_weights.c',
  'unroll.c')
