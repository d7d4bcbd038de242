core_sources = []
subdir('base')
subdir('cli')
subdir('wire')
subdir('plan')
subdir('hlo')
subdir('verify')
subdir('formats')
subdir('evaluator')

core = declare_dependency(
  link_with: static_library('core', core_sources, dependencies: [proto, libm, openssl], gnu_symbol_visibility: 'hidden',
    pic: true),
  dependencies: [proto, libm, openssl])
