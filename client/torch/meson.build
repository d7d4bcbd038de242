torch_c_sources = files('arrays.c', 'connection.c', 'runs.c', 'tensors.c', 'watch.c', 'weights.c')
