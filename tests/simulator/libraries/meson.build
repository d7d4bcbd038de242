simulated_cublaslt_sources = files('array.c', 'cublaslt.c')
simulated_cudnn_sources = files('array.c', 'convolution.c', 'cudnn.c', 'real_cudnn.c')
