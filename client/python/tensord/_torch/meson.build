torch_sources = files(
  '__init__.py',
)
foreach source : torch_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(torch_sources, subdir: 'tensord/_torch')
endif
subdir('lowering')
