cuda_worker_sources += files('calls.c', 'decomposition.c', 'fft.c', 'library.c', 'product.c', 'routes.c',
  'routine_samples.c', 'sample.c', 'samples.c', 'triangular.c')
if has_cudnn
  cuda_worker_sources += files('attention.c', 'convolution.c', 'dnn.c')
endif
