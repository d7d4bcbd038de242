compiler_sources += files('calls.c', 'convolution.c', 'description.c', 'product.c', 'views.c')
