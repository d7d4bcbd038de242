torch_c_sources = files('arrays.c', 'connection.c', 'runs.c', 'tensors.c', 'undo.c', 'watch.c', 'weights.c')
