torch_c_sources = files('arrays.c', 'connection.c', 'runs.c', 'watch.c', 'weights.c')
