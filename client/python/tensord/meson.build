package_sources = files(
  '__init__.py',
  '_backend.py',
  '_callbacks.py',
  '_compiling.py',
  '_complex.py',
  '_connection.py',
  '_dlpack.py',
  '_jax_sharing.py',
  '_library.py',
  '_linalg.py',
  '_loops.py',
  '_lowering.py',
  '_names.py',
  '_partitioning.py',
  '_platforms.py',
  '_programs.py',
  '_replicas.py',
  '_scaling.py',
  '_server.py',
  '_sharing.py',
  '_special.py',
  '_stopping.py',
  '_trees.py',
  'py.typed',
  'torch.py',
)
foreach source : package_sources
  fs.copyfile(source)
endforeach
subdir('_torch')

# It holds a libtensord of its own, so it loads wherever the package is put.
pjrt_plugin = shared_module('tensord_pjrt', pjrt_sources, torch_c_sources, link_whole: client_static,
  dependencies: [core.as_link_whole(), threads], gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--gc-sections', '-Wl,-Bsymbolic', '-Wl,-z,nodelete'], install: is_wheel, install_dir: program_dir)

if is_wheel
  python.install_sources(package_sources, subdir: 'tensord')
elif has_server
  custom_target('link to tensord', output: 'tensord', command: ['ln', '-sfr', tensord, '@OUTPUT@'],
    build_by_default: true)
endif
