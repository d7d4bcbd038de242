cuda_worker_sources += files('calls.c', 'library.c', 'product.c', 'routes.c', 'samples.c')
if has_cudnn
  cuda_worker_sources += files('convolution.c')
endif
