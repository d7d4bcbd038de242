client_sources = files(
  'literal_proto.c',
  'builder/algebra.c', 'builder/builder.c', 'builder/collectives.c', 'builder/control.c', 'builder/data.c', 'builder/decompositions.c',
  'builder/dimensions.c', 'builder/elementwise.c',
  'session/answers.c', 'session/call.c', 'session/clients.c', 'session/connect.c', 'session/feeds.c',
  'session/future.c', 'session/infeeds.c', 'session/pieces.c', 'session/private_server.c', 'session/programs.c',
  'session/publish.c', 'session/receive.c', 'session/releases.c', 'session/send.c', 'session/socket.c',
  'session/status.c', 'session/threads.c', 'session/tls.c', 'session/values.c', 'session/wait.c',
  'session/greeting.c', 'session/origins.c', 'session/reconnect.c', 'session/request.c',
  'session/job.c', 'session/runs.c', 'session/weights.c')

# For programs of this project that also use core/ directly.
client_static = static_library('client', client_sources, dependencies: [core, threads],
  gnu_symbol_visibility: 'hidden', pic: true)
client = declare_dependency(link_with: client_static, dependencies: [core, threads])

# core/ defines public functions that the client never calls, so all of it goes in and the linker drops the rest.
shared_client = shared_library('tensord', link_whole: client_static, dependencies: [core.as_link_whole(), threads],
  link_args: '-Wl,--gc-sections', version: meson.project_version(), install: not is_wheel,
  build_by_default: not is_wheel)
libtensord = declare_dependency(link_with: shared_client, include_directories: include_directories('../include'))
if not is_wheel
  install_headers('../include/tensord.h')
  # Flags, not the target, which would make its users install the headers of OpenSSL and protobuf-c.
  import('pkgconfig').generate(name: 'tensord', description: 'The client library of the tensord compute server',
    libraries: ['-L${libdir}', '-ltensord'])
endif

# Each folder includes only from those before it.
tensorctl_sources = files('tensorctl/advice.c', 'tensorctl/main.c')
foreach folder, names : {
  'io': ['clients', 'csv', 'devices', 'draft', 'drawing', 'files', 'graphviz', 'manifest', 'npz', 'order', 'out_folder',
    'plan', 'progress', 'safetensors', 'shards', 'table', 'text', 'tiling', 'values'],
  'job': ['arguments', 'execute', 'import', 'inputs', 'job', 'options', 'program', 'published', 'results'],
  'commands': ['bench', 'explain', 'feed', 'get', 'kill', 'ls', 'profile', 'ps', 'put', 'rm', 'run', 'status', 'top',
    'usage']}
  foreach name : names
    tensorctl_sources += files('tensorctl' / folder / name + '.c')
  endforeach
endforeach
tensorctl = executable('tensorctl', tensorctl_sources,
  dependencies: [client, jansson, libraries['libzip']], install: true, install_dir: program_dir)

if is_wheel or get_option('tests')
  subdir('pjrt')
  subdir('torch')
  subdir('python')
endif
