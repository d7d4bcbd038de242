device_sources += files('job.c', 'launch.c', 'member.c', 'network.c', 'presence.c', 'rounds.c', 'sockets.c', 'transport.c',
  'turns.c', 'ucx.c')

ucx_headers = libraries['ucx'].partial_dependency(compile_args: true)
# UCX must find the functions of sockets.c in the program.
ucx_hooks = ['-Wl,--export-dynamic-symbol=ucs_*']
