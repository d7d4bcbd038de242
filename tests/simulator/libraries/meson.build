simulated_cublaslt_sources = files('array.c', 'cublaslt.c')
simulated_cudnn_sources = files('array.c', 'convolution.c', 'cudnn.c', 'descriptor.c', 'fusion.c', 'real_cudnn.c',
  'routine.c')
simulated_cublas_sources = files('array.c', 'cublas.c', 'routine.c')
simulated_cufft_sources = files('array.c', 'cufft.c', 'routine.c')
simulated_cusolver_sources = files('array.c', 'cusolver.c', 'decompositions.c', 'routine.c')
