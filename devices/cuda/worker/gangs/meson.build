cuda_worker_sources += files('clique.c', 'nccl.c', 'part.c', 'pieces.c', 'sockets.c')
# What a test needs to call NCCL as the worker does.
nccl_sources = files('nccl.c', 'sockets.c', '../libraries/library.c', '../process.c', '../../../child/file_rules.c',
  '../../../child/link.c', '../../../child/parent.c')
# NCCL must find the functions of sockets.c in the program.
socket_hooks = ['-Wl,--export-dynamic-symbol=socket', '-Wl,--export-dynamic-symbol=*ifaddrs']
