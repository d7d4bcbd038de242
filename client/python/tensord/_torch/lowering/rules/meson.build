rule_sources = files(
  '__init__.py',
  'attention.py',
  'convolution.py',
  'creation.py',
  'indexing.py',
  'normalization.py',
  'pointwise.py',
  'pooling.py',
  'products.py',
  'random.py',
  'reductions.py',
  'views.py',
)
foreach source : rule_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(rule_sources, subdir: 'tensord/_torch/lowering/rules')
endif
