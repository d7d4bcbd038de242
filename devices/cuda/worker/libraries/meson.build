cuda_worker_sources += files('calls.c', 'library.c', 'product.c')
if has_cudnn
  cuda_worker_sources += files('convolution.c')
endif
