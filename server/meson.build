server_sources = files(
  'base/config.c', 'base/executors.c', 'base/folder.c', 'base/key.c', 'base/log.c', 'base/loop.c', 'base/machine.c',
  'base/memory.c', 'base/options.c', 'base/spool.c', 'base/usage.c',
  'store/checksum.c', 'store/file.c', 'store/format.c', 'store/store.c',
  'arrays/arrays.c', 'arrays/block.c', 'arrays/eviction.c', 'arrays/fetch.c', 'arrays/file_reader.c',
  'arrays/imaging.c', 'arrays/move.c', 'arrays/parking.c', 'arrays/prepared.c',
  'arrays/saving.c', 'arrays/shape_message.c', 'arrays/value.c',
  'net/certificate.c', 'net/input.c', 'net/lifetime.c', 'net/listener.c', 'net/mailbox.c', 'net/output.c',
  'net/ring.c', 'net/tokens.c',
  'compile/cache.c', 'compile/compiler.c', 'compile/disk.c', 'compile/executable.c', 'compile/pool.c',
  'compile/worker.c',
  'state/binding.c', 'state/client.c', 'state/counters.c', 'state/names.c', 'state/queue.c', 'state/refused.c',
  'state/request.c', 'state/reset.c', 'state/residence.c', 'state/service.c', 'state/slot.c', 'state/turn.c',
  'state/job.c', 'state/ledger.c', 'state/loss.c', 'state/meter.c', 'state/stored_names.c', 'state/stored_queues.c', 'state/user.c',
  'calls/admission.c', 'calls/calls.c', 'calls/compile.c', 'calls/copy.c', 'calls/execute.c', 'calls/execution.c',
  'calls/feeds.c', 'calls/forecast.c', 'calls/handles.c', 'calls/hello.c', 'calls/oversight.c', 'calls/publish.c',
  'calls/gang.c', 'calls/job.c', 'calls/lookup.c', 'calls/name_order.c', 'calls/run_admission.c',
  'calls/pinning.c', 'calls/reset.c', 'calls/status.c', 'calls/transfer.c', 'calls/unobserved.c', 'calls/usage.c',
  'access.c', 'dispatch.c', 'http.c', 'metrics.c', 'places.c', 'server.c', 'token_command.c')
server_dependencies = [compiler, devices, jansson, libraries['inih'], libraries['libmicrohttpd'],
  libraries['libsystemd']]
server = declare_dependency(link_with: static_library('server', server_sources, dependencies: server_dependencies),
  dependencies: server_dependencies)

tensord = executable('tensord', 'main.c', dependencies: server,
  # The build id is a part of every cache key.
  link_args: '-Wl,--build-id',
  install: true, install_dir: server_dir)

# tensord looks for it in its own folder, so both go in libexec, and bin gets a link.
tensord_cuda = executable('tensord-cuda', cuda_worker_sources, dependencies: [core, cudart, threads, libraries['libseccomp']],
  link_args: socket_hooks, install: true, install_dir: server_dir, install_rpath: cuda_root / 'lib64')

if not is_wheel
  prefix = get_option('prefix')
  from_bindir = run_command('realpath', '-ms', '--relative-to', prefix / program_dir, prefix / server_dir, check: true)
  install_symlink('tensord', pointing_to: from_bindir.stdout().strip() / 'tensord', install_dir: program_dir)
endif
