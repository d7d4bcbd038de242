proto_sources = []
proto_headers = []
foreach name : ['hlo', 'library', 'executable', 'service', 'stored', 'pjrt']
  generated = custom_target(name + '.pb-c',
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc, '--proto_path', meson.project_source_root(), '--c_out', meson.project_build_root(),
              meson.current_source_dir() / name + '.proto'])
  proto_sources += generated[0]
  proto_headers += generated[1]
endforeach

proto = declare_dependency(
  link_with: static_library('proto', proto_sources, proto_headers, include_directories: includes,
    dependencies: protobuf_c, gnu_symbol_visibility: 'hidden', pic: true),
  sources: proto_headers,
  include_directories: includes,
  dependencies: protobuf_c)
