torch_sources = files(
  '__init__.py',
  'backend.py',
  'fallback.py',
  'framing.py',
  'guards.py',
  'layouts.py',
  'native.py',
  'operands.py',
  'partition.py',
  'program.py',
  'region.py',
  'saved.py',
  'sharing.py',
  'storages.py',
  'weights.py',
)
foreach source : torch_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(torch_sources, subdir: 'tensord/_torch')
endif
subdir('device')
subdir('lowering')
