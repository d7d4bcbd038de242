lowering_sources = files(
  '__init__.py',
  'arrays.py',
  'builder.py',
  'graph.py',
  'library.py',
  'precision.py',
  'replay.py',
  'sizes.py',
  'table.py',
  'tracing.py',
)
foreach source : lowering_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(lowering_sources, subdir: 'tensord/_torch/lowering')
endif
subdir('rules')
