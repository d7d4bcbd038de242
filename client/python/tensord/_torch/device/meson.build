device_sources = files(
  '__init__.py',
  'autocast.py',
  'eager.py',
  'memory.py',
  'module.py',
  'numbers.py',
  'optimizers.py',
  'outs.py',
  'recurrent.py',
  'registration.py',
)
foreach source : device_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(device_sources, subdir: 'tensord/_torch/device')
endif
