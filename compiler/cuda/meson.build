compiler_sources += files('backend.c', 'block.c', 'chain.c', 'estimate.c', 'fragments.c', 'halves.c', 'kernel.c',
  'libdevice.c', 'masks.c', 'mend.c', 'nest.c', 'nest_plan.c', 'product.c', 'scan.c', 'sine.c', 'sort.c', 'sums.c',
  'digamma.c', 'tensor_product.c', 'tiles.c', 'transpose.c')
compiler_arguments += '-DTD_LIBDEVICE="@0@"'.format(cuda_root / 'nvvm/libdevice/libdevice.10.bc')
