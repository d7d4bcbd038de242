cuda_worker_sources += files('clique.c', 'nccl.c', 'part.c', 'pieces.c', 'sockets.c')
# NCCL must find the functions of sockets.c in the program.
socket_hooks = ['-Wl,--export-dynamic-symbol=socket', '-Wl,--export-dynamic-symbol=*ifaddrs']
