compiler_sources += files('backend.c', 'copy.c', 'kernel.c', 'loop_nest.c', 'masked_load.c', 'math.c',
  'matvec.c', 'matvec_plan.c', 'matvec_weights.c', 'merge_sort.c', 'nest.c',
  'nest_plan.c', 'ordered.c', 'part_prefetch.c', 'product.c', 'product_along.c', 'product_pack.c', 'product_plan.c', 'product_prefetch.c', 'product_tile.c',
  'product_weights.c', 'product_words.c', 'radix_sort.c', 'routines.c', 'shortcuts.c', 'sort.c', 'sorting.c', 'stream_prefetch.c', 'transpose.c', 'window.c')
