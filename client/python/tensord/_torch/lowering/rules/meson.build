rule_sources = files(
  '__init__.py',
  'attention.py',
  'bessel.py',
  'bits.py',
  'composites.py',
  'convolution.py',
  'creation.py',
  'distances.py',
  'distributions.py',
  'fourier.py',
  'grids.py',
  'histograms.py',
  'indexing.py',
  'layers.py',
  'lists.py',
  'losses.py',
  'normalization.py',
  'padding.py',
  'pointwise.py',
  'pooling.py',
  'products.py',
  'random.py',
  'reductions.py',
  'resampling.py',
  'segments.py',
  'selection.py',
  'solves.py',
  'sorting.py',
  'special.py',
  'spectral.py',
  'strides.py',
  'views.py',
)
foreach source : rule_sources
  fs.copyfile(source)
endforeach
if is_wheel
  python.install_sources(rule_sources, subdir: 'tensord/_torch/lowering/rules')
endif
